//go:build linux

package embedded

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/gateway/netstack"
	"paddock/internal/gateway/proxy"
	"paddock/internal/gateway/topology"
	"paddock/spec"
)

// A link is one interface of a box.
type link struct {
	boxLink
	network *netstack.Switch
}

// createNetworks gives every sandbox the same addresses, since none can see another's.
func (s *sandbox) createNetworks() (err error) {
	var next uint32
	for i := range s.spec.Networks {
		n := &s.spec.Networks[i]
		subnet := n.Subnet
		for !subnet.IsValid() || !n.Subnet.IsValid() && next <= 256 &&
			slices.ContainsFunc(s.spec.Networks, func(other spec.Network) bool { return other.Subnet.Overlaps(subnet) }) {
			subnet = container.Subnet(container.DefaultPool, 24, next)
			next++
		}
		if s.layouts[n.Name], err = container.Lay(s.spec, n, subnet); err != nil {
			return err
		}
		network := netstack.NewSwitch()
		if n.Open {
			if network, err = netstack.NewOpenSwitch(subnet, s.layouts[n.Name].Gateway, new(net.Dialer).DialContext); err != nil {
				return err
			}
		}
		s.networks[n.Name] = network
	}
	return nil
}

// Gateway runs in this process, so it cannot die and leave the boxes running.
func (s *sandbox) Gateway(_ context.Context, options backend.GatewayOptions, record func(backend.Event)) (_ backend.Gateway, err error) {
	config := proxy.Config{GatewayOptions: options, Boxes: topology.Gated(s.spec), Sandboxes: []netip.Prefix{container.DefaultPool}}
	if s.gateway, err = proxy.New(config, record); err != nil {
		return nil, err
	}
	for _, n := range s.spec.Networks {
		if n.Exit == "" {
			continue
		}
		network, err := netstack.NewGatedSwitch(s.layouts[n.Name].Gateway, s.layouts[n.Name].Boxes[n.Exit], s.gateway.Exit(n.Exit))
		if err != nil {
			return nil, err
		}
		s.networks[n.Name] = network
	}
	return s.gateway, nil
}

// connect works out the box's host name, its interfaces, and the names that it can resolve.
// A box that uses another's network stack has that one's names, and no interfaces of its own.
func (s *sandbox) connect(b *box) {
	owner := networkOwner(s.spec, b.spec)
	b.hostname = cmp.Or(owner.Hostname, s.id)
	named := *owner
	named.Hostname = b.hostname
	peers := container.Peers(s.spec, owner, s.layouts)
	routed := false
	var links []link
	for i, a := range owner.Networks {
		layout := s.layouts[a.Network]
		address := layout.Boxes[owner.Name]
		l := link{boxLink{MAC: netstack.MAC(address), MTU: netstack.MTU, Address: netip.PrefixFrom(address, layout.Subnet.Bits())}, s.networks[a.Network]}
		if i == 0 && owner.Hostname == "" {
			peers = append(peers, spec.Host{Name: b.hostname, Address: address.String()})
		}
		if n := s.spec.Network(a.Network); (n.Open || n.Exit != "") && !routed {
			l.Gateway, routed = layout.Gateway, true
			if len(named.DNS.Servers) == 0 {
				named.DNS.Servers = []string{l.Gateway.String()}
			}
		}
		links = append(links, l)
	}
	if owner.Name == b.spec.Name {
		b.links = links
	}
	b.nameFiles = container.NameFiles(&named, b.hostname, peers)
}
