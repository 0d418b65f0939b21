package container

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
	"slices"

	"paddock/spec"
)

// DefaultPool is where the subnets of sandboxes come from.
var DefaultPool = netip.MustParsePrefix("10.213.0.0/16")

// SubnetBits is the prefix length of the smallest subnet that holds a network's boxes.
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
	address := pool.Addr().As4()
	n %= 1 << max(length-pool.Bits(), 0)
	binary.BigEndian.PutUint32(address[:], binary.BigEndian.Uint32(address[:])+n<<(32-length))
	return netip.PrefixFrom(netip.AddrFrom4(address), length)
}

// A Layout gives the addresses on one network of one sandbox.
type Layout struct {
	Subnet  netip.Prefix
	Gateway netip.Addr
	Boxes   map[string]netip.Addr
}

// Lay gives every box on a network its address, so that all are known before any starts.
func Lay(s *spec.Spec, n *spec.Network, subnet netip.Prefix) (Layout, error) {
	l := Layout{Subnet: subnet, Gateway: n.Gateway, Boxes: map[string]netip.Addr{}}
	if !l.Gateway.IsValid() {
		l.Gateway = subnet.Addr().Next()
	}
	taken, next := map[netip.Addr]bool{subnet.Addr(): true, l.Gateway: true}, subnet.Addr()
	for _, fixed := range []bool{true, false} {
		for _, b := range s.Boxes {
			for _, a := range b.Networks {
				if a.Network != n.Name || a.Address.IsValid() != fixed {
					continue
				}
				for !fixed && taken[next] {
					next = next.Next()
				}
				if !fixed {
					a.Address = next
				}
				if taken[a.Address] || !subnet.Contains(a.Address.Next()) {
					return l, s.Origin.Refuse(s.Origin.Problem(b.Key("networks."+n.Name),
						"%s is not free in %s; choose another address, or a larger subnet", a.Address, subnet))
				}
				l.Boxes[b.Name], taken[a.Address] = a.Address, true
			}
		}
	}
	return l, nil
}

// Peers returns the names that b can resolve: those of the boxes on its networks.
func Peers(s *spec.Spec, b *spec.Box, layouts map[string]Layout) (peers []spec.Host) {
	for _, own := range b.Networks {
		for _, other := range s.Boxes {
			for _, a := range other.Networks {
				if a.Network != own.Network {
					continue
				}
				for _, name := range append([]string{other.Name, other.Hostname}, a.Aliases...) {
					if h := (spec.Host{Name: name, Address: layouts[a.Network].Boxes[other.Name].String()}); name != "" && !slices.Contains(peers, h) {
						peers = append(peers, h)
					}
				}
			}
		}
	}
	return peers
}
