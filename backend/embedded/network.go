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

// A link is one network interface of a box, and the switch that it is plugged into.
type link struct {
	boxLink
	network *netstack.Switch
}

// createNetworks makes a switch for each network. Every sandbox gets the same addresses, since none can see another's.
func (s *sandbox) createNetworks() error {
	pool := subnetPool{spec: s.spec}
	for i := range s.spec.Networks {
		n := &s.spec.Networks[i]
		subnet := n.Subnet
		if !subnet.IsValid() {
			subnet = pool.take()
		}
		layout, err := container.AssignAddresses(s.spec, n, subnet)
		if err != nil {
			return err
		}
		network, err := newSwitch(n, layout)
		if err != nil {
			return err
		}
		s.layouts[n.Name] = layout
		s.networks[n.Name] = network
	}
	return nil
}

func newSwitch(n *spec.Network, layout container.Layout) (*netstack.Switch, error) {
	if n.Open {
		return netstack.NewOpenSwitch(layout.Subnet, layout.Gateway, new(net.Dialer).DialContext)
	}
	return netstack.NewSwitch(), nil
}

// A subnetPool hands out the /24 subnets of the default pool in order.
type subnetPool struct {
	spec *spec.Spec
	next uint32
}

// take skips the subnets that overlap a fixed subnet of the spec, until it has been through the whole pool.
func (p *subnetPool) take() netip.Prefix {
	const poolSize = 256
	for {
		subnet := container.Subnet(container.DefaultPool, 24, p.next)
		p.next++
		overlaps := slices.ContainsFunc(p.spec.Networks, func(n spec.Network) bool { return n.Subnet.Overlaps(subnet) })
		if !overlaps || p.next > poolSize {
			return subnet
		}
	}
}

// Gateway starts a gateway in this process, so it cannot die and leave the boxes running.
func (s *sandbox) Gateway(_ context.Context, options backend.GatewayOptions, record func(backend.Event)) (_ backend.Gateway, err error) {
	config := proxy.Config{GatewayOptions: options, Boxes: topology.Gated(s.spec), Sandboxes: []netip.Prefix{container.DefaultPool}}
	if s.gateway, err = proxy.New(config, record); err != nil {
		return nil, err
	}
	for _, n := range s.spec.Networks {
		if n.Exit == "" {
			continue
		}
		layout := s.layouts[n.Name]
		network, err := netstack.NewGatedSwitch(layout.Gateway, layout.Boxes[n.Exit], s.gateway.Egress(n.Exit))
		if err != nil {
			return nil, err
		}
		s.networks[n.Name] = network
	}
	return s.gateway, nil
}

// resolveNetworking works out the box's host name, its interfaces, and the names that it can resolve.
// A box that uses another's network stack has that box's names, and no interfaces of its own.
func (s *sandbox) resolveNetworking(b *box) {
	owner := networkOwner(s.spec, b.spec)
	links, router := s.links(owner)
	if owner.Name == b.spec.Name {
		b.links = links
	}
	b.hostname = cmp.Or(owner.Hostname, s.id)

	peers := container.Peers(s.spec, owner, s.layouts)
	if owner.Hostname == "" && len(links) > 0 {
		peers = append(peers, spec.Host{Name: b.hostname, Address: links[0].Address.Addr().String()})
	}
	settings := *owner
	if router.IsValid() && len(settings.DNS.Servers) == 0 {
		settings.DNS.Servers = []string{router.String()}
	}
	b.nameFiles = container.NameFiles(&settings, b.hostname, peers)
}

// links returns a box's interfaces. The first one on an open or egress network gets the default route, through router.
func (s *sandbox) links(b *spec.Box) (links []link, router netip.Addr) {
	for _, a := range b.Networks {
		layout := s.layouts[a.Network]
		address := layout.Boxes[b.Name]
		l := link{
			boxLink: boxLink{MAC: netstack.MAC(address), MTU: netstack.MTU, Address: netip.PrefixFrom(address, layout.Subnet.Bits())},
			network: s.networks[a.Network],
		}
		n := s.spec.Network(a.Network)
		if n.Exit != "" {
			l.MTU = proxy.MTU
		}
		if (n.Open || n.Exit != "") && !router.IsValid() {
			router = layout.Gateway
			l.Gateway = router
		}
		links = append(links, l)
	}
	return links, router
}
