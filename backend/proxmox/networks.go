package proxmox

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"paddock/backend/proxmox/internal/pve"
)

// firstVLAN leaves out VLAN 1, which is the one that the host is on.
const firstVLAN = 2

// createNetworks makes the sandbox's SDN zone, with a VNet for each open segment and one for all that are closed.
func (s *sandbox) createNetworks(ctx context.Context) error {
	if err := s.resolveExistingVNets(ctx); err != nil {
		return err
	}
	own := slices.DeleteFunc(slices.Clone(s.segments), func(seg *segment) bool { return seg.existing })
	if len(own) == 0 {
		return nil
	}
	if err := s.server.checkNothingPending(ctx); err != nil {
		return err
	}
	if err := s.createZone(ctx); err != nil {
		return fmt.Errorf("creating a zone: %w", err)
	}
	if err := s.createVNets(ctx, own); err != nil {
		return fmt.Errorf("creating a VNet: %w", err)
	}
	if err := s.checkForConflicts(ctx, own); err != nil {
		return err
	}
	for _, seg := range own {
		if err := s.createSubnets(ctx, seg); err != nil {
			return fmt.Errorf("creating the subnets of %s: %w", seg.Name, err)
		}
	}
	return s.server.applySDN(ctx)
}

// resolveExistingVNets looks up the operator's VNets by alias.
func (s *sandbox) resolveExistingVNets(ctx context.Context) error {
	for _, seg := range s.segments {
		if !seg.existing || seg.Segment.Alias == "" {
			continue
		}
		alias := seg.Segment.Alias
		vnets, err := s.server.listVNets(ctx)
		if err != nil {
			return err
		}
		// A config cannot join another sandbox's VNet by naming its mark.
		matches := slices.DeleteFunc(vnets, func(n vnet) bool { return n.Alias != alias || anyRun.covers(n.Alias) })
		if len(matches) != 1 {
			return s.refuse("networks."+seg.Name, "the config has no VNet with the alias %q, and the Proxmox instance %s has %d",
				alias, s.server.ID, len(matches))
		}
		seg.bridge = matches[0].VNet
	}
	return nil
}

func (s *sandbox) createZone(ctx context.Context) error {
	params := pve.Params{"type": "simple", "zone": s.zoneID(), "nodes": s.server.Node}
	if len(s.openSubnets()) > 0 {
		params["ipam"] = "pve"
		params["dhcp"] = "dnsmasq"
	}
	return s.server.createInSDN(ctx, "zones", params)
}

// createVNets gives each segment its bridge. The closed segments share one, on which each is a VLAN.
func (s *sandbox) createVNets(ctx context.Context, segments []*segment) error {
	hasClosedVNet := false
	for i, seg := range segments {
		params := pve.Params{"zone": s.zoneID()}
		var claims []string
		if seg.Open {
			// Base 32 has no z, so this salt is never that of the closed VNet.
			seg.bridge = s.vnetID(strconv.FormatInt(int64(i), 32))
			for _, p := range seg.prefixes() {
				claims = append(claims, formatClaim(p))
			}
		} else {
			seg.bridge = s.vnetID("z")
			seg.vlan = firstVLAN + i
			if hasClosedVNet {
				continue
			}
			hasClosedVNet = true
			params["vlanaware"] = true
		}
		params["vnet"] = seg.bridge
		params["alias"] = s.text(claims...)
		if err := s.server.createInSDN(ctx, "vnets", params); err != nil {
			return err
		}
	}
	return nil
}

// checkForConflicts makes sure that the VNets are the sandbox's own, and that nobody else claims its subnets.
// It comes after the VNets exist, so of two runs that want one subnet, at least one sees the other.
func (s *sandbox) checkForConflicts(ctx context.Context, segments []*segment) error {
	vnets, err := s.server.listVNets(ctx)
	if err != nil {
		return err
	}
	for _, seg := range segments {
		isOurs := func(n vnet) bool { return n.VNet == seg.bridge && n.Zone == s.zoneID() && s.covers(n.Alias) }
		if !slices.ContainsFunc(vnets, isOurs) {
			return fmt.Errorf("the VNet %s is somebody else's", seg.bridge)
		}
	}
	if len(s.openSubnets()) == 0 {
		return nil
	}
	claimed, _, listErr := s.subnetsInUse(ctx)
	if err := s.checkUnclaimed(claimed); err != nil {
		return err
	}
	return listErr
}

// createSubnets does nothing for a closed segment, whose subnets the server must not route.
func (s *sandbox) createSubnets(ctx context.Context, seg *segment) error {
	if !seg.Open {
		return nil
	}
	for _, subnet := range seg.subnets {
		params := pve.Params{"type": "subnet", "subnet": subnet.Prefix.String(), "gateway": subnet.Gateway.String(), "snat": subnet.Open}
		var ranges []string
		for _, r := range subnet.DHCP {
			ranges = append(ranges, fmt.Sprintf("start-address=%s,end-address=%s", r[0], r[1]))
		}
		if len(ranges) > 0 {
			params["dhcp-range"] = ranges
		}
		if err := s.server.createInSDN(ctx, "vnets/"+seg.bridge+"/subnets", params); err != nil {
			return err
		}
	}
	return nil
}
