package proxmox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"paddock/backend"
	"paddock/internal/gateway/control"
	"paddock/internal/gateway/proxy"
)

// A gateway is the owner's end of a sandbox's gateway VM. That serves DHCP on
// the closed networks, and is the only way out of those that are exits.
type gateway struct {
	*control.Owner
	machine *machine
	probing sync.Map // the boxes whose events are Paddock's own doing

	mu   sync.Mutex
	lost error
}

func (s *sandbox) Gateway(ctx context.Context, options backend.GatewayOptions, record func(backend.Event)) (backend.Gateway, error) {
	// This machine's proxy says nothing about the server's way out.
	options.HTTPProxy, options.HTTPSProxy = s.settings.Proxy, s.settings.Proxy
	up := s.uplink.nics[0]
	if !up.address.IsValid() {
		return nil, errors.New("the server's IPAM gave it no address")
	}
	subnet := s.uplink.subnetOf(up.address)
	first := control.Request{
		Config: &proxy.Config{GatewayOptions: options, Sandboxes: []netip.Prefix{s.settings.subnets}},
		Uplink: &control.Uplink{MAC: up.mac, Address: netip.PrefixFrom(up.address, subnet.Prefix.Bits()), Router: subnet.Gateway},
	}
	// The host's own addresses may be public ones.
	for _, p := range s.facts.addresses {
		first.Config.Sandboxes = append(first.Config.Sandboxes, netip.PrefixFrom(p.Addr(), p.Addr().BitLen()))
	}
	if err := s.startGateway(ctx, first, record); err != nil {
		return nil, err
	}
	return s.door, nil
}

func (s *sandbox) startGateway(ctx context.Context, first control.Request, record func(backend.Event)) error {
	if first.Config == nil {
		first.Config = new(proxy.Config)
	}
	for _, own := range s.gateway.nics {
		if g := own.segment; g != s.uplink {
			first.Segments = append(first.Segments, g.describe(own.mac))
			if g.Exit != "" {
				first.Config.Boxes = append(first.Config.Boxes, g.Exit)
			}
		}
	}
	g := &gateway{machine: s.gateway}
	g.Owner = control.NewOwner(g, func(e backend.Event) {
		if _, ours := g.probing.Load(e.Box); !ours || e.Port != apiPort && e.Port != 22 {
			record(e)
		}
	}, outage)
	err := g.machine.boot(ctx, gatewayProgram)
	if err == nil {
		_, err = g.machine.agent.insist(ctx, linux.path(gatewayProgram), "launch")
	}
	if err == nil {
		_, err = g.Ask(ctx, first)
	}
	if err == nil {
		s.door = g
	}
	return g.machine.explain(err)
}

func (g *segment) describe(mac string) control.Segment {
	d := control.Segment{MAC: mac, Exit: g.Exit, Leases: map[string]control.Lease{}}
	for _, n := range g.subnets {
		d.Routers = append(d.Routers, n.Gateway)
	}
	for _, n := range g.nics {
		if subnet := g.subnetOf(n.address); n.address.IsValid() {
			d.Leases[n.mac] = control.Lease{Address: netip.PrefixFrom(n.address, subnet.Prefix.Bits()), Server: subnet.Gateway}
		}
	}
	return d
}

// overlook keeps the probe's connections out of a box's events, until done is called.
func (g *gateway) overlook(ctx context.Context, box string) (done func()) {
	g.probing.Store(box, true)
	return func() {
		_ = g.Flush(ctx) // the watch reports a gateway that is lost
		g.probing.Delete(box)
	}
}

// Exchange implements gatepod.Line.
func (g *gateway) Exchange(ctx context.Context, r control.Request) (reply control.Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	text, err := json.Marshal(r)
	if err != nil {
		return reply, err
	} else if len(text) >= maxInput {
		return control.Reply{Error: "the allowlists are longer than 64 KiB", Last: r.Seen}, nil
	}
	result, err := g.machine.agent.run(ctx, string(text)+"\n", linux.path(gatewayProgram), "ask")
	if err == nil && result.failure() != nil {
		g.lose(fmt.Errorf("it no longer runs (%w)", result.failure()))
	}
	if err == nil {
		err = json.Unmarshal([]byte(result.Out), &reply)
	}
	return reply, err
}

// maxInput is the most that the server passes to a program.
const maxInput = 64 << 10

func (g *gateway) lose(why error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.lost == nil {
		g.lost = why
	}
}

// Ended implements gatepod.Line.
func (g *gateway) Ended() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.lost
}

// Wait also collects events now and then.
func (g *gateway) Wait(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() {
		if _, err := g.machine.watch(ctx, nil); ctx.Err() == nil {
			g.lose(errors.Join(fmt.Errorf("its VM %d has stopped", g.machine.id), err))
			cancel()
		}
	})
	for {
		select {
		case <-ctx.Done():
			return cmp.Or(g.Ended(), context.Cause(ctx))
		case <-time.After(10 * time.Second):
		}
		if err := g.Flush(ctx); err != nil && ctx.Err() == nil {
			return err
		}
	}
}
