package proxmox

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"paddock/backend/proxmox/internal/pve"
)

// firstVLAN leaves out VLAN 1, which is the one that the host is on.
const firstVLAN = 2

// createNetworks makes the sandbox's zone: a VNet for each open segment, and one for all that are closed.
func (s *sandbox) createNetworks(ctx context.Context) error {
	v, zone := s.server, s.zone()
	if err := s.findExisting(ctx); err != nil {
		return err
	}
	own := slices.DeleteFunc(slices.Clone(s.segments), func(g *segment) bool { return g.existing })
	if len(own) == 0 {
		return nil
	} else if err := v.othersPending(ctx); err != nil {
		return err
	}
	params := pve.Params{"type": "simple", "zone": zone, "nodes": v.Node}
	if len(s.routed()) > 0 {
		params["ipam"], params["dhcp"] = "pve", "dnsmasq"
	}
	if err := ignoreExisting(v.api.Do(ctx, http.MethodPost, "/cluster/sdn/zones", params, nil)); err != nil {
		return fmt.Errorf("creating a zone: %w", err)
	}
	for i, g := range own {
		params := pve.Params{"zone": zone}
		var claims []string
		if g.bridge, g.vlan = s.vnet("z"), firstVLAN+i; g.Open {
			g.bridge = s.vnet(strconv.FormatInt(int64(i), 32))
			for _, n := range g.subnets {
				claims = append(claims, strings.Replace(n.Prefix.String(), "/", "-", 1))
			}
		} else if params["vlanaware"] = true; slices.ContainsFunc(own[:i], func(g *segment) bool { return !g.Open }) {
			continue
		}
		params["vnet"], params["alias"] = g.bridge, s.text(claims...)
		if err := ignoreExisting(v.api.Do(ctx, http.MethodPost, "/cluster/sdn/vnets", params, nil)); err != nil {
			return fmt.Errorf("creating a VNet: %w", err)
		}
	}
	if err := s.checkClaims(ctx, own); err != nil {
		return err
	}
	for _, g := range own {
		if err := s.createSubnets(ctx, g); err != nil {
			return fmt.Errorf("creating the subnets of %s: %w", g.Name, err)
		}
	}
	return v.apply(ctx)
}

// checkClaims comes after the VNets exist, so of two runs that want one subnet at least one sees the other.
func (s *sandbox) checkClaims(ctx context.Context, own []*segment) error {
	all, err := s.server.vnets(ctx)
	if err != nil {
		return err
	}
	for _, g := range own {
		if !slices.ContainsFunc(all, func(n vnet) bool { return n.VNet == g.bridge && n.Zone == s.zone() && s.covers(n.Alias) }) {
			return fmt.Errorf("the VNet %s is somebody else's", g.bridge)
		}
	}
	if len(s.routed()) == 0 {
		return nil
	}
	busy, _, err := s.claims(ctx)
	if p, found := collision(s.routed(), busy); found {
		return waitError(fmt.Sprintf("another sandbox has the subnet %s", p))
	}
	return err
}

func (s *sandbox) createSubnets(ctx context.Context, g *segment) error {
	for _, n := range g.subnets {
		params := pve.Params{"type": "subnet", "subnet": n.Prefix.String(), "gateway": n.Gateway.String(), "snat": n.Open}
		var spans []string
		for _, span := range n.DHCP {
			spans = append(spans, fmt.Sprintf("start-address=%s,end-address=%s", span[0], span[1]))
			params["dhcp-range"] = spans
		}
		if !g.Open {
			break
		} else if err := ignoreExisting(s.server.api.Do(ctx, http.MethodPost, "/cluster/sdn/vnets/"+g.bridge+"/subnets", params, nil)); err != nil {
			return err
		}
	}
	return nil
}

// findExisting looks up the operator's VNets by alias.
func (s *sandbox) findExisting(ctx context.Context) error {
	for _, g := range s.segments {
		if !g.existing || g.Segment.Alias == "" {
			continue
		}
		all, err := s.server.vnets(ctx)
		if err != nil {
			return err
		}
		all = slices.DeleteFunc(all, func(n vnet) bool { return n.Alias != g.Segment.Alias || (mark{}).covers(n.Alias) })
		if len(all) != 1 {
			return s.refuse("networks."+g.Name, "the config has no VNet with the alias %q, and the Proxmox instance %s has %d", g.Segment.Alias, s.server.ID, len(all))
		}
		g.bridge = all[0].VNet
	}
	return nil
}

// reserveAddresses comes before any NIC exists, or that could be given a reserved address.
func (s *sandbox) reserveAddresses(ctx context.Context) error {
	for _, g := range s.segments {
		for _, n := range g.nics {
			if !g.Open || !n.fixed {
				continue
			}
			params := pve.Params{"zone": s.zone(), "ip": n.address.String(), "mac": strings.ToUpper(n.mac)}
			if err := ignoreExisting(s.server.api.Do(ctx, http.MethodPost, "/cluster/sdn/vnets/"+g.bridge+"/ips", params, nil)); err != nil {
				return fmt.Errorf("reserving %s: %w", n.address, err)
			}
		}
	}
	return nil
}

// An entry is an address that the server's IPAM has given out.
type entry struct {
	VNet, Zone, MAC, IP string
	Gateway             pve.Number
}

func (v *server) entries(ctx context.Context) ([]entry, error) {
	return pve.Get[[]entry](ctx, v.api, "/cluster/sdn/ipams/pve/status", nil)
}

// learnAddresses reads the addresses that the server chose for the NICs on open segments.
func (s *sandbox) learnAddresses(ctx context.Context) error {
	if len(s.routed()) == 0 {
		return nil
	}
	all, err := s.server.entries(ctx)
	for _, g := range s.segments {
		for _, n := range g.nics {
			if i := slices.IndexFunc(all, func(e entry) bool { return e.VNet == g.bridge && strings.EqualFold(e.MAC, n.mac) }); i >= 0 && !n.fixed {
				n.address, _ = netip.ParseAddr(all[i].IP)
			}
		}
	}
	return err
}

// removeNetworks removes the VNets that have the mark, their zones, and those named.
// The server insists on this order.
func (v *server) removeNetworks(ctx context.Context, m mark, zones []string) error {
	all, err := v.vnets(ctx)
	if err != nil {
		return err
	}
	remove := func(path string, params pve.Params) error {
		return ignoreMissing(v.api.Do(ctx, http.MethodDelete, "/cluster/sdn/"+path, params, nil))
	}
	changed := false
	for _, n := range slices.DeleteFunc(all, func(n vnet) bool { return !m.covers(n.Alias) }) {
		if owner, claims := parseMark(n.Alias); n.Zone != owner.zone() {
			continue // an operator's copy of the alias
		} else if len(claims) > 0 && n.State != "deleted" {
			err = v.emptyVNet(ctx, n, remove)
		}
		if err == nil {
			err = remove("vnets/"+n.VNet, nil)
		}
		if err != nil {
			return fmt.Errorf("the VNet %s: %w", n.VNet, err)
		}
		changed, zones = true, append(zones, n.Zone)
	}
	for _, zone := range slices.Compact(slices.Sorted(slices.Values(zones))) {
		if err := remove("zones/"+zone, nil); err != nil {
			return fmt.Errorf("the zone %s: %w", zone, err)
		}
	}
	// Empty bridges do no harm until the operator applies their own changes, and ours with them.
	if !changed || v.othersPending(ctx) != nil {
		return nil
	}
	return v.apply(ctx)
}

func (v *server) emptyVNet(ctx context.Context, n vnet, remove func(string, pve.Params) error) error {
	entries, err := v.entries(ctx)
	for _, e := range entries {
		if params := (pve.Params{"zone": e.Zone, "ip": e.IP}); err == nil && e.VNet == n.VNet && e.Gateway == 0 {
			if e.MAC != "" {
				params["mac"] = e.MAC
			}
			err = remove("vnets/"+n.VNet+"/ips", params)
		}
	}
	if err != nil {
		return err
	}
	subnets, err := v.subnets(ctx, n.VNet, nil)
	for _, subnet := range subnets {
		if err == nil {
			err = remove("vnets/"+n.VNet+"/subnets/"+subnet.Subnet, nil)
		}
	}
	return err
}
