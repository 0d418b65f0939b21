package proxmox

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"paddock/spec"
)

// A segment is one network of one sandbox. It is of one of three kinds:
//   - closed: a VLAN that the host is not on. Its DHCP comes from the gateway.
//   - open: a VNet on which the host is the router and the DHCP server.
//   - existing: the operator's.
type segment struct {
	spec.Network
	subnets  []spec.Subnet // nil until they are chosen, if the spec leaves that open
	existing bool
	bridge   string
	vlan     int
	nics     []*nic
}

// A nic joins a machine to a segment.
type nic struct {
	machine *machine
	segment *segment
	index   int
	mac     string
	fixed   bool
	// address is known where it is fixed, or DHCP hands it out.
	address netip.Addr
}

func (g *segment) subnetOf(address netip.Addr) spec.Subnet {
	if i := slices.IndexFunc(g.subnets, func(n spec.Subnet) bool { return n.Prefix.Contains(address) }); i >= 0 {
		return g.subnets[i]
	}
	return spec.Subnet{}
}

func hasDHCP(n spec.Subnet) bool { return len(n.DHCP) > 0 }

// served reports whether the gateway has a part in the network.
func served(s *spec.Spec, n *spec.Network) bool {
	used := slices.ContainsFunc(s.Boxes, func(b spec.Box) bool {
		return slices.ContainsFunc(b.Networks, func(a spec.Attachment) bool { return a.Network == n.Name })
	})
	return used && !n.Open && (n.Exit != "" || n.Segment == nil || slices.ContainsFunc(n.Segment.Subnets, hasDHCP))
}

func needsGateway(s *spec.Spec) bool {
	return slices.ContainsFunc(s.Networks, func(n spec.Network) bool { return served(s, &n) })
}

// statedSubnets returns nil for a network whose subnet is Paddock's to choose.
func statedSubnets(n *spec.Network) []spec.Subnet {
	if n.Segment != nil {
		return append([]spec.Subnet{}, n.Segment.Subnets...)
	} else if !n.Subnet.IsValid() {
		return nil
	}
	return []spec.Subnet{wholeSubnet(n.Subnet.Masked(), n.Gateway)}
}

// wholeSubnet hands out every address after the first.
func wholeSubnet(p netip.Prefix, gateway netip.Addr) spec.Subnet {
	last := p.Addr().As4()
	for bit := p.Bits(); bit < 32; bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	first := p.Addr().Next()
	return spec.Subnet{Prefix: p, Gateway: cmp.Or(gateway, first), Open: true, DHCP: [][2]netip.Addr{{first.Next(), netip.AddrFrom4(last).Prev()}}}
}

// fixedSubnets are those that can exist only once on a server, since the host routes them.
func (p *plan) fixedSubnets() (fixed []netip.Prefix) {
	for _, n := range p.spec.Networks {
		for _, subnet := range statedSubnets(&n) {
			if n.Open {
				fixed = append(fixed, subnet.Prefix)
			}
		}
	}
	return fixed
}

// lay makes the segments and NICs of the sandbox's machines.
func (s *sandbox) lay() {
	named := map[string]*segment{}
	for _, m := range s.machines {
		for _, a := range m.box.Networks {
			g := named[a.Network]
			if n := s.spec.Network(a.Network); g == nil {
				g = &segment{Network: *n, subnets: statedSubnets(n), existing: n.Segment != nil && n.Segment.Existing}
				named[a.Network], s.segments = g, append(s.segments, g)
			}
			if g.existing && g.Segment.Alias == "" {
				m.keepsNICs = true
			} else {
				m.attach(g, a)
			}
		}
	}
	if s.gateway == nil {
		return
	}
	for _, g := range s.segments {
		if served(s.spec, &g.Network) {
			s.gateway.attach(g, spec.Attachment{})
		}
	}
	if slices.ContainsFunc(s.segments, func(g *segment) bool { return g.Exit != "" }) {
		s.uplink = &segment{Network: spec.Network{Name: "uplink", Open: true}}
		s.segments = append(s.segments, s.uplink)
		s.gateway.attach(s.uplink, spec.Attachment{})
	}
}

func (m *machine) attach(g *segment, a spec.Attachment) {
	made := net.HardwareAddr{0x02, 0, 0, 0, 0, 0}
	rand.Read(made[1:])
	n := &nic{machine: m, segment: g, index: len(m.nics), mac: cmp.Or(strings.ToLower(a.MAC), made.String()), address: a.Address, fixed: a.Address.IsValid()}
	m.nics, g.nics = append(m.nics, n), append(g.nics, n)
}

// lease gives each box on a closed segment an address, so that all are known before any starts.
func (s *sandbox) lease(g *segment) error {
	taken := map[netip.Addr]bool{}
	for _, n := range g.subnets {
		taken[n.Gateway] = true
	}
	for _, n := range g.nics {
		if n.fixed && (taken[n.address] || !g.subnetOf(n.address).Prefix.IsValid()) {
			return s.refuse(n.machine.box.Key("networks."+g.Name), "%s is not a free address of the network; choose another", n.address)
		}
		taken[n.address] = true
	}
	for _, n := range g.nics {
		if n.fixed || n.machine == s.gateway || g.Open || !slices.ContainsFunc(g.subnets, hasDHCP) {
			continue
		} else if n.address = g.firstFree(taken); !n.address.IsValid() {
			return s.refuse("networks."+g.Name, "its DHCP ranges have too few addresses for its VMs; widen them")
		}
		taken[n.address] = true
	}
	return nil
}

func (g *segment) firstFree(taken map[netip.Addr]bool) netip.Addr {
	for _, n := range g.subnets {
		for _, span := range n.DHCP {
			for a := span[0]; a.IsValid() && a.Compare(span[1]) <= 0; a = a.Next() {
				if !taken[a] {
					return a
				}
			}
		}
	}
	return netip.Addr{}
}

// peers returns the names that a machine can resolve: those of the boxes on its networks.
func (s *sandbox) peers(m *machine) (hosts []spec.Host) {
	for _, own := range m.nics {
		for _, n := range own.segment.nics {
			if b := n.machine.box; n.address.IsValid() && n.machine != s.gateway && !s.spec.Strangers {
				for _, name := range append([]string{b.Name, b.Hostname}, b.Networks[n.index].Aliases...) {
					if h := (spec.Host{Name: name, Address: n.address.String()}); name != "" && !slices.Contains(hosts, h) {
						hosts = append(hosts, h)
					}
				}
			}
		}
	}
	return hosts
}

// setting is the NIC in a VM's config. A closed one goes without the VM firewall,
// which would put a bridge of the host's between it and its VLAN.
func (n *nic) setting() string {
	text := fmt.Sprintf("%s=%s,bridge=%s", cmp.Or(n.machine.box.Machine.NICModel, "virtio"), strings.ToUpper(n.mac), n.segment.bridge)
	if n.segment.Open {
		return text + ",firewall=1"
	}
	return fmt.Sprintf("%s,tag=%d", text, n.segment.vlan)
}
