package kubernetes

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/netip"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/gateway/control"
	"paddock/internal/gateway/proxy"
	"paddock/internal/gateway/topology"
)

const (
	gatewayName = "gateway"
	gatewayPath = container.GuestFolder + "/paddock-gateway"
)

func (s *sandbox) gatewayPod() *blueprint {
	c := s.run.holder(gatewayPath, "pod")
	c.Resources.Requests[core.ResourceMemory], c.Resources.Limits[core.ResourceMemory] = resource.MustParse("64Mi"), resource.MustParse("512Mi")
	c.Env = []core.EnvVar{{Name: "GOMEMLIMIT", Value: "300MiB"}}
	b := s.helperPod(gatewayName, "the gateway", c)
	// A busy network plugin loses datagrams, and a failed lookup fails the box's
	// connection. These take as long in all as the usual two tries of five seconds.
	b.manifest.(*core.Pod).Spec.DNSConfig = &core.PodDNSConfig{Options: []core.PodDNSConfigOption{
		{Name: "timeout", Value: new("2")}, {Name: "attempts", Value: new("5")},
	}}
	return b
}

// launchGateway starts the program in the gateway's pod.
func (s *sandbox) launchGateway(ctx context.Context, p *pod) error {
	err := s.awaitContainer(ctx, p, helperName)
	if err == nil {
		// The program would end at a second signal, so the shell must still be there to get one.
		_, err = p.deliver(ctx, "gateway", "sh", "-c", `while [ "$(cat /proc/1/comm)" = sh ]; do kill -USR1 1; sleep 0.05; done; echo started`)
	}
	return err
}

// A gateway is the owner's end of a sandbox's gateway pod.
type gateway struct {
	*control.Owner
	pod *pod
	// tokens has each gated box's secret.
	tokens map[string]string

	conn    *stream
	replies *json.Decoder
}

func (s *sandbox) Gateway(ctx context.Context, options backend.GatewayOptions, record func(backend.Event)) (backend.Gateway, error) {
	g := &gateway{pod: s.gatewayPlace.pod, tokens: map[string]string{}}
	g.Owner = control.NewOwner(g, record, outage)
	// This machine's proxy says nothing about the cluster's way out.
	options.HTTPProxy, options.HTTPSProxy = s.run.Proxy, s.run.Proxy
	first := control.Request{Config: &proxy.Config{GatewayOptions: options, Boxes: topology.Gated(s.spec)}, Tokens: map[string]string{}}
	for _, box := range first.Config.Boxes {
		g.tokens[box] = rand.Text()[:control.TokenSize]
		first.Tokens[g.tokens[box]] = box
	}
	// The cluster's own addresses may be public ones.
	own := []string{s.run.serverHost()}
	for _, p := range s.pods {
		state, _, _ := p.latest()
		own = append(own, state.Status.HostIP)
	}
	for _, text := range own {
		if address, err := netip.ParseAddr(text); err == nil {
			first.Config.Sandboxes = append(first.Config.Sandboxes, netip.PrefixFrom(address, address.BitLen()))
		}
	}
	s.gateway = g
	_, err := g.Ask(ctx, first)
	return g, err
}

// Wait also collects events now and then, over the stream that is open.
func (g *gateway) Wait(ctx context.Context) error {
	return g.pod.await(ctx, func(_ *core.Pod, _, slow bool) (bool, error) {
		if slow {
			return false, g.Flush(ctx)
		}
		return false, g.Ended()
	})
}

func (g *gateway) Ended() error {
	state, gone, _ := g.pod.latest()
	if ended := stateOf(state, helperName).Terminated; ended != nil && lost(state, gone) == nil {
		return fmt.Errorf("it exited with code %d (%s)", ended.ExitCode, ended.Reason)
	}
	return lost(state, gone)
}

func (g *gateway) close(ctx context.Context) {
	g.Close(ctx, 3*time.Second, func() {
		if g.conn != nil {
			g.conn.Close()
		}
	})
}

func (g *gateway) Exchange(ctx context.Context, r control.Request) (reply control.Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	if g.conn == nil {
		if g.conn, err = g.pod.exec(ctx, helperName, gatewayPath, "attach"); err != nil {
			return reply, err
		}
		g.replies = json.NewDecoder(g.conn)
	}
	conn := g.conn
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err = json.NewEncoder(conn).Encode(r); err == nil {
		err = g.replies.Decode(&reply)
	}
	if err != nil {
		g.conn = nil
		conn.Close()
	}
	return reply, err
}
