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

	"paddock/backend/proxmox/internal/pve"
	"paddock/internal/backendkit/container"
	"paddock/spec"
)

// A vnet is a VNet as the server lists it, changes that are not applied included.
type vnet struct {
	VNet, Zone, Alias, State string
	Pending                  struct{ Zone, Alias string }
}

func (v *server) vnets(ctx context.Context) ([]vnet, error) {
	all, err := pve.Get[[]vnet](ctx, v.api, "/cluster/sdn/vnets", pve.Params{"pending": true})
	for i, n := range all {
		all[i].Zone, all[i].Alias = cmp.Or(n.Pending.Zone, n.Zone), cmp.Or(n.Pending.Alias, n.Alias)
	}
	return all, err
}

// A subnet is one as the server lists it. Its id is ZONE-ADDRESS-LENGTH.
type subnet struct{ Subnet, Gateway, State string }

func (n subnet) prefix() netip.Prefix {
	_, rest, _ := strings.Cut(n.Subnet, "-")
	p, _ := netip.ParsePrefix(strings.Replace(rest, "-", "/", 1))
	return p
}

func (v *server) subnets(ctx context.Context, vnet string, params pve.Params) ([]subnet, error) {
	all, err := pve.Get[[]subnet](ctx, v.api, "/cluster/sdn/vnets/"+vnet+"/subnets", params)
	return all, ignoreMissing(err)
}

// claims returns the subnets that the host routes for other sandboxes, and for
// the operator. A sandbox names its own in its VNet's alias, so that one request finds them all.
func (s *sandbox) claims(ctx context.Context) (sandboxes []netip.Prefix, operator []subnet, err error) {
	all, err := s.server.vnets(ctx)
	for _, n := range all {
		owner, rest := parseMark(n.Alias)
		if owner == (mark{}) {
			subnets, listErr := s.server.subnets(ctx, n.VNet, nil)
			operator, err = append(operator, subnets...), errors.Join(err, listErr)
		} else if owner != s.mark && n.State != "deleted" {
			for _, text := range rest {
				sandboxes = append(sandboxes, subnet{Subnet: "-" + text}.prefix())
			}
		}
	}
	return sandboxes, operator, err
}

// routed lists the sandbox's subnets that the host has a part in.
func (s *sandbox) routed() (prefixes []netip.Prefix) {
	for _, g := range s.segments {
		for _, n := range g.subnets {
			if g.Open {
				prefixes = append(prefixes, n.Prefix)
			}
		}
	}
	return prefixes
}

func collision(ours, theirs []netip.Prefix) (netip.Prefix, bool) {
	for _, p := range ours {
		if slices.ContainsFunc(theirs, p.Overlaps) {
			return p, true
		}
	}
	return netip.Prefix{}, false
}

// chooseSubnets finds a free subnet for each segment that needs one, and says if a fixed one is in use.
func (s *sandbox) chooseSubnets(ctx context.Context, others []*sandbox) (err error) {
	var busy []netip.Prefix
	var operator []subnet
	if slices.ContainsFunc(s.segments, func(g *segment) bool { return g.Open }) {
		if busy, operator, err = s.claims(ctx); err != nil {
			return err
		}
	}
	for _, other := range others {
		busy = append(busy, other.routed()...)
	}
	kept := slices.Clone(s.facts.addresses)
	for _, n := range operator {
		kept = append(kept, n.prefix())
		if router, err := netip.ParseAddr(n.Gateway); err == nil {
			s.routers = append(s.routers, netip.PrefixFrom(router, router.BitLen()))
		}
	}
	if p, found := collision(s.routed(), kept); found {
		return s.refuse("networks", "%s overlaps a network that the Proxmox instance %s has; choose another subnet, or turn snat off", p, s.server.ID)
	} else if p, found := collision(s.routed(), busy); found {
		return waitError(fmt.Sprintf("another sandbox has the subnet %s", p))
	}
	for _, g := range s.segments {
		for _, n := range g.subnets {
			kept = append(kept, n.Prefix)
		}
	}
	for _, g := range s.segments {
		pool := s.settings.subnets
		for start, i := rand.Uint32(), uint32(0); g.subnets == nil; i++ {
			if p := container.Subnet(pool, 24, start+i); i == 1<<(24-pool.Bits()) {
				return waitError(fmt.Sprintf("every subnet of %s is in use (PADDOCK_PROXMOX_SUBNETS)", pool))
			} else if !slices.ContainsFunc(kept, p.Overlaps) && (!g.Open || !slices.ContainsFunc(busy, p.Overlaps)) {
				g.subnets, kept = []spec.Subnet{wholeSubnet(p, netip.Addr{})}, append(kept, p)
			}
		}
		if err := s.lease(g); err != nil {
			return err
		}
	}
	return nil
}
