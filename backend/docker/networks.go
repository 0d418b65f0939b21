package docker

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/gateway/proxy"
	"paddock/spec"
)

// nextSubnet starts anywhere, so that runs which share an engine seldom collide.
var nextSubnet atomic.Uint32

func init() { nextSubnet.Store(rand.Uint32()) }

// createNetwork gives the sandbox its own copy of n. The engine's default pools
// hold only about thirty networks, so it cuts small subnets of its own.
func (s *sandbox) createNetwork(ctx context.Context, index int, notify backend.Notify) error {
	n := &s.spec.Networks[index]
	s.networks = append(s.networks, s.name(n.Name))
	for tries := 1; ; tries++ {
		subnet := n.Subnet
		if !subnet.IsValid() {
			subnet = container.Subnet(s.pool, container.SubnetBits(s.spec, n.Name), nextSubnet.Add(1))
		}
		layout, err := container.Lay(s.spec, n, subnet)
		if err != nil {
			return err
		}
		if n.Subnet.IsValid() || !s.endpoint.Local() || !inUseHere(subnet) {
			err = s.tryNetwork(ctx, n, layout, s.bridge(index))
			if err == nil {
				s.layouts[n.Name] = layout
				return nil
			} else if !strings.Contains(err.Error(), "overlap") {
				return fmt.Errorf("creating network %s: %w", n.Name, err)
			}
		}
		if err := s.awaitSubnet(ctx, n, tries, notify); err != nil {
			return err
		}
	}
}

func (s *sandbox) bridge(index int) string { return fmt.Sprintf("pd%.10s%x", s.id, index) }

func (s *sandbox) tryNetwork(ctx context.Context, n *spec.Network, layout container.Layout, bridge string) error {
	options := map[string]string{"com.docker.network.bridge.name": bridge}
	if !n.Open {
		// Otherwise the host has the gateway's address, and answers there.
		options["com.docker.network.bridge.inhibit_ipv4"] = "true"
	}
	if n.Exit != "" {
		// It is not internal, or the engine would give the box no route to the
		// gateway, and would drop what it sends there. The wall closes it.
		options["com.docker.network.bridge.enable_ip_masquerade"] = "false"
		options["com.docker.network.driver.mtu"] = strconv.Itoa(proxy.MTU)
	}
	ctx, cancel := finishing(ctx)
	defer cancel()
	_, err := s.NetworkCreate(ctx, s.name(n.Name), client.NetworkCreateOptions{
		Driver: "bridge", Internal: !n.Open && n.Exit == "", EnableIPv6: new(false), Options: options, Labels: s.labels(),
		IPAM: &network.IPAM{Config: []network.IPAMConfig{{Subnet: layout.Subnet, Gateway: layout.Gateway}}},
	})
	return err
}

// inUseHere keeps a sandbox from taking over addresses of the machine's own networks.
func inUseHere(subnet netip.Prefix) bool {
	addresses, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(addresses, func(a net.Addr) bool {
		own, err := netip.ParsePrefix(a.String())
		return err == nil && own.Overlaps(subnet)
	})
}

// awaitSubnet decides what to do about a subnet that is taken: try the next,
// wait for a sandbox to free one, or give up if none of ours ever will.
func (s *sandbox) awaitSubnet(ctx context.Context, n *spec.Network, tries int, notify backend.Notify) error {
	wanted, fix := n.Subnet, "remove the fixed subnet to run samples side by side"
	if !wanted.IsValid() {
		if wanted, fix = s.pool, "set PADDOCK_SUBNETS to a larger range that is free"; tries%64 != 0 {
			nextSubnet.Add(rand.Uint32N(64))
			return ctx.Err()
		}
	}
	all, err := s.NetworkList(ctx, client.NetworkListOptions{})
	if err != nil {
		return err
	}
	ours, holder := false, "this machine's own network"
	for _, other := range all.Items {
		if slices.ContainsFunc(other.IPAM.Config, func(c network.IPAMConfig) bool { return c.Subnet.Overlaps(wanted) }) {
			owner := other.Labels[sandboxLabel]
			ours, holder = ours || owner != "" && owner != s.id, "the network "+strconv.Quote(other.Name)
		}
	}
	// It may have been freed since, so one look is not enough to give up.
	if s.strangers++; ours {
		s.strangers = 0
		notify(backend.Notice{Kind: backend.Waiting, Text: fmt.Sprintf("waiting for another sandbox to free %s; %s", wanted, fix)})
	} else if s.strangers > 3 {
		return s.spec.Origin.Refuse(s.spec.Origin.Problem("networks."+n.Name, "%s is taken by %s; free it, or %s", wanted, holder, fix))
	}
	select {
	case <-time.After(500 * time.Millisecond):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
