package container

import (
	"encoding/binary"
	"iter"
	"math/bits"
	"net/netip"
	"slices"

	"paddock/spec"
)

// DefaultPool is where the subnets of sandboxes come from.
var DefaultPool = netip.MustParsePrefix("10.213.0.0/16")

// SubnetBits is the prefix length of the smallest subnet that holds a network's boxes. It is at most 29.
func SubnetBits(s *spec.Spec, network string) int {
	const overhead = 3 // the subnet's own address, its gateway and broadcast
	count := overhead
	for _, b := range s.Boxes {
		if slices.ContainsFunc(b.Networks, func(a spec.Attachment) bool { return a.Network == network }) {
			count++
		}
	}
	return 32 - max(bits.Len(uint(count-1)), 3)
}

// Subnet returns the nth subnet of the given length in pool, wrapping around.
func Subnet(pool netip.Prefix, length int, n uint32) netip.Prefix {
	n %= 1 << max(length-pool.Bits(), 0)
	offset := n << (32 - length)
	address := pool.Addr().As4()
	binary.BigEndian.PutUint32(address[:], binary.BigEndian.Uint32(address[:])+offset)
	return netip.PrefixFrom(netip.AddrFrom4(address), length)
}

// A Layout gives the addresses on one network of one sandbox.
type Layout struct {
	Subnet  netip.Prefix
	Gateway netip.Addr
	Boxes   map[string]netip.Addr
}

// AssignAddresses gives every box on a network its address, so that all are known before any box starts.
func AssignAddresses(s *spec.Spec, n *spec.Network, subnet netip.Prefix) (Layout, error) {
	l := Layout{Subnet: subnet, Gateway: n.Gateway, Boxes: map[string]netip.Addr{}}
	if !l.Gateway.IsValid() {
		l.Gateway = subnet.Addr().Next()
	}
	taken := map[netip.Addr]bool{subnet.Addr(): true, l.Gateway: true}
	assign := func(b *spec.Box, address netip.Addr) error {
		// The last address of the subnet is for broadcasts.
		if taken[address] || !subnet.Contains(address.Next()) {
			return s.Origin.Refuse(s.Origin.Problem(b.Key("networks."+n.Name),
				"%s is not free in %s; choose another address, or a larger subnet", address, subnet))
		}
		l.Boxes[b.Name] = address
		taken[address] = true
		return nil
	}

	// Fixed addresses go first, so that none of them is given to another box.
	for b, a := range attachments(s, n.Name) {
		if !a.Address.IsValid() {
			continue
		}
		if err := assign(b, a.Address); err != nil {
			return l, err
		}
	}
	next := subnet.Addr()
	for b, a := range attachments(s, n.Name) {
		if a.Address.IsValid() {
			continue
		}
		for taken[next] {
			next = next.Next()
		}
		if err := assign(b, next); err != nil {
			return l, err
		}
	}
	return l, nil
}

// attachments yields each box on a network, with its attachment to that network.
func attachments(s *spec.Spec, network string) iter.Seq2[*spec.Box, spec.Attachment] {
	return func(yield func(*spec.Box, spec.Attachment) bool) {
		for i := range s.Boxes {
			for _, a := range s.Boxes[i].Networks {
				if a.Network == network && !yield(&s.Boxes[i], a) {
					return
				}
			}
		}
	}
}

// Peers returns the names that b can resolve, which are those of the boxes on its networks.
func Peers(s *spec.Spec, b *spec.Box, layouts map[string]Layout) (peers []spec.Host) {
	for _, own := range b.Networks {
		for other, a := range attachments(s, own.Network) {
			address := layouts[a.Network].Boxes[other.Name].String()
			for _, name := range append([]string{other.Name, other.Hostname}, a.Aliases...) {
				peer := spec.Host{Name: name, Address: address}
				if name != "" && !slices.Contains(peers, peer) {
					peers = append(peers, peer)
				}
			}
		}
	}
	return peers
}
