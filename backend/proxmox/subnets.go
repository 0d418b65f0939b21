package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"

	"paddock/internal/backendkit/container"
	"paddock/spec"
)

// chosenSubnetBits is the length of the subnets that Paddock chooses.
const chosenSubnetBits = 24

// statedSubnets returns the subnets that the spec gives a network. The result is nil
// if the subnet is Paddock's to choose, and empty but not nil if there is to be none.
func statedSubnets(n *spec.Network) []spec.Subnet {
	switch {
	case n.Segment != nil:
		return append([]spec.Subnet{}, n.Segment.Subnets...)
	case n.Subnet.IsValid():
		return []spec.Subnet{subnetWithDHCP(n.Subnet.Masked(), n.Gateway)}
	}
	return nil
}

// subnetWithDHCP returns a subnet that hands out every host address after the first. Without a router, the first is the router.
func subnetWithDHCP(p netip.Prefix, router netip.Addr) spec.Subnet {
	broadcast := p.Addr().As4()
	for bit := p.Bits(); bit < 32; bit++ {
		broadcast[bit/8] |= 0x80 >> (bit % 8)
	}
	first := p.Addr().Next()
	last := netip.AddrFrom4(broadcast).Prev()
	return spec.Subnet{Prefix: p, Gateway: cmp.Or(router, first), Open: true, DHCP: [][2]netip.Addr{{first.Next(), last}}}
}

// statedOpenSubnets lists the spec's subnets that can exist only once on a server, since the host routes them.
func (p *plan) statedOpenSubnets() []netip.Prefix {
	var prefixes []netip.Prefix
	for _, n := range p.spec.Networks {
		if !n.Open {
			continue
		}
		for _, subnet := range statedSubnets(&n) {
			prefixes = append(prefixes, subnet.Prefix)
		}
	}
	return prefixes
}

// openSubnets lists the sandbox's subnets that the host routes, as far as they have been chosen.
func (s *sandbox) openSubnets() []netip.Prefix {
	var prefixes []netip.Prefix
	for _, seg := range s.segments {
		if seg.Open {
			prefixes = append(prefixes, seg.prefixes()...)
		}
	}
	return prefixes
}

// formatClaim writes a subnet as ADDRESS-LENGTH. A sandbox claims its open subnets
// by listing them in the aliases of its VNets, so that one request finds every run's.
func formatClaim(p netip.Prefix) string { return strings.Replace(p.String(), "/", "-", 1) }

// parseClaim is the inverse of formatClaim. For other text it returns the zero Prefix, which overlaps nothing.
func parseClaim(text string) netip.Prefix {
	p, _ := netip.ParsePrefix(strings.Replace(text, "-", "/", 1))
	return p
}

// subnetsInUse returns the subnets that the host routes for other sandboxes, and those of the operator.
// With an error it also returns what it did find.
func (s *sandbox) subnetsInUse(ctx context.Context) (claimed []netip.Prefix, operators []sdnSubnet, err error) {
	vnets, err := s.server.listVNets(ctx)
	if err != nil {
		return nil, nil, err
	}
	var failures []error
	for _, n := range vnets {
		owner, claims := parseMark(n.Alias)
		switch {
		case owner == mark{}:
			subnets, err := s.server.listSubnets(ctx, n.VNet, nil)
			operators = append(operators, subnets...)
			failures = append(failures, err)
		case owner != s.mark && !n.isDeleted():
			for _, claim := range claims {
				claimed = append(claimed, parseClaim(claim))
			}
		}
	}
	return claimed, operators, errors.Join(failures...)
}

// firstOverlap returns the first of our prefixes that overlaps one of theirs.
func firstOverlap(ours, theirs []netip.Prefix) (netip.Prefix, bool) {
	for _, p := range ours {
		if slices.ContainsFunc(theirs, p.Overlaps) {
			return p, true
		}
	}
	return netip.Prefix{}, false
}

// checkUnclaimed returns a noRoomError if one of the sandbox's open subnets overlaps a claimed one.
func (s *sandbox) checkUnclaimed(claimed []netip.Prefix) error {
	if p, found := firstOverlap(s.openSubnets(), claimed); found {
		return noRoomError(fmt.Sprintf("another sandbox has the subnet %s", p))
	}
	return nil
}

// chooseSubnets checks that the stated subnets are free, finds one for each segment that has none, and assigns addresses.
// others are this process's other sandboxes on the server, which may have no VNets yet.
func (s *sandbox) chooseSubnets(ctx context.Context, others []*sandbox) error {
	var claimed []netip.Prefix
	var operators []sdnSubnet
	if slices.ContainsFunc(s.segments, func(seg *segment) bool { return seg.Open }) {
		var err error
		claimed, operators, err = s.subnetsInUse(ctx)
		if err != nil {
			return err
		}
	}
	for _, other := range others {
		claimed = append(claimed, other.openSubnets()...)
	}
	serverNetworks := slices.Clone(s.facts.addresses)
	for _, subnet := range operators {
		serverNetworks = append(serverNetworks, subnet.prefix())
		if router, err := netip.ParseAddr(subnet.Gateway); err == nil {
			s.operatorRouters = append(s.operatorRouters, singleAddress(router))
		}
	}
	if p, found := firstOverlap(s.openSubnets(), serverNetworks); found {
		return s.refuse("networks", "%s overlaps a network that the Proxmox instance %s has; choose another subnet, or turn snat off",
			p, s.server.ID)
	}
	if err := s.checkUnclaimed(claimed); err != nil {
		return err
	}

	for _, seg := range s.segments {
		if seg.subnets == nil {
			if err := s.chooseSubnet(seg, serverNetworks, claimed); err != nil {
				return err
			}
		}
		if err := s.assignAddresses(seg); err != nil {
			return err
		}
	}
	return nil
}

// chooseSubnet gives a segment a subnet that overlaps none of the server's, and none of the sandbox's own.
// Only an open segment also avoids those that other sandboxes have claimed.
func (s *sandbox) chooseSubnet(seg *segment, serverNetworks, claimed []netip.Prefix) error {
	avoid := slices.Clone(serverNetworks)
	for _, own := range s.segments {
		avoid = append(avoid, own.prefixes()...)
	}
	if seg.Open {
		avoid = append(avoid, claimed...)
	}
	// A random start makes it unlikely that two runs choose the same at the same time.
	pool := s.settings.subnets
	start := rand.Uint32()
	for i := range uint32(1) << (chosenSubnetBits - pool.Bits()) {
		candidate := container.Subnet(pool, chosenSubnetBits, start+i)
		if !slices.ContainsFunc(avoid, candidate.Overlaps) {
			seg.subnets = []spec.Subnet{subnetWithDHCP(candidate, netip.Addr{})}
			return nil
		}
	}
	return noRoomError(fmt.Sprintf("every subnet of %s is in use (PADDOCK_PROXMOX_SUBNETS)", pool))
}
