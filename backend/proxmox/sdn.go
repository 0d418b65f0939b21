package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"paddock/backend/proxmox/internal/pve"
)

// A vnet is a VNet as the server lists it, changes that are not applied included.
type vnet struct {
	VNet, Zone, Alias string
	// State is empty unless a change is pending.
	State   string
	Pending struct{ Zone, Alias string }
}

func (n vnet) isDeleted() bool { return n.State == "deleted" }

func (srv *server) listVNets(ctx context.Context) ([]vnet, error) {
	vnets, err := pve.Get[[]vnet](ctx, srv.api, "/cluster/sdn/vnets", pve.Params{"pending": true})
	for i := range vnets {
		n := &vnets[i]
		n.Zone = cmp.Or(n.Pending.Zone, n.Zone)
		n.Alias = cmp.Or(n.Pending.Alias, n.Alias)
	}
	return vnets, err
}

// An sdnSubnet is a subnet as the server lists it. Subnet is its id, which is ZONE-ADDRESS-LENGTH.
type sdnSubnet struct{ Subnet, Gateway, State string }

func (s sdnSubnet) prefix() netip.Prefix {
	_, addressAndLength, _ := strings.Cut(s.Subnet, "-")
	return parseClaim(addressAndLength)
}

// listSubnets returns none for a VNet that has been removed in the meantime.
func (srv *server) listSubnets(ctx context.Context, vnetID string, params pve.Params) ([]sdnSubnet, error) {
	subnets, err := pve.Get[[]sdnSubnet](ctx, srv.api, "/cluster/sdn/vnets/"+vnetID+"/subnets", params)
	return subnets, ignoreNotFound(err)
}

// createInSDN creates an object under /cluster/sdn. It is idempotent.
func (srv *server) createInSDN(ctx context.Context, path string, params pve.Params) error {
	return ignoreAlreadyExists(srv.api.Do(ctx, http.MethodPost, "/cluster/sdn/"+path, params, nil))
}

// deleteFromSDN deletes an object under /cluster/sdn. It is idempotent.
func (srv *server) deleteFromSDN(ctx context.Context, path string, params pve.Params) error {
	return ignoreNotFound(srv.api.Do(ctx, http.MethodDelete, "/cluster/sdn/"+path, params, nil))
}

// removeNetworks removes the VNets that have the mark, their zones, and the zones given.
// The server insists on the order: addresses, subnets, VNets, zones.
func (srv *server) removeNetworks(ctx context.Context, m mark, zones []string) error {
	vnets, err := srv.listVNets(ctx)
	if err != nil {
		return err
	}
	removedVNet := false
	for _, n := range vnets {
		// A VNet with the mark in another zone is the operator's, with a copy of the alias.
		owner, _ := parseMark(n.Alias)
		if !m.covers(n.Alias) || n.Zone != owner.zoneID() {
			continue
		}
		if err := srv.removeVNet(ctx, n); err != nil {
			return fmt.Errorf("the VNet %s: %w", n.VNet, err)
		}
		removedVNet = true
		zones = append(zones, n.Zone)
	}
	for _, zone := range slices.Compact(slices.Sorted(slices.Values(zones))) {
		if err := srv.deleteFromSDN(ctx, "zones/"+zone, nil); err != nil {
			return fmt.Errorf("the zone %s: %w", zone, err)
		}
	}
	// While the operator has changes pending, the empty bridges stay. They do no harm, and go with the operator's next apply.
	if !removedVNet || srv.checkNothingPending(ctx) != nil {
		return nil
	}
	return srv.applySDN(ctx)
}

func (srv *server) removeVNet(ctx context.Context, n vnet) error {
	// Only a VNet that claims subnets has any.
	if _, claims := parseMark(n.Alias); len(claims) > 0 && !n.isDeleted() {
		if err := srv.releaseAddresses(ctx, n.VNet); err != nil {
			return err
		}
		if err := srv.removeSubnets(ctx, n.VNet); err != nil {
			return err
		}
	}
	return srv.deleteFromSDN(ctx, "vnets/"+n.VNet, nil)
}

// releaseAddresses deletes a VNet's entries in the IPAM, except the routers', which go with their subnets.
func (srv *server) releaseAddresses(ctx context.Context, vnetID string) error {
	entries, err := srv.listIPAM(ctx)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if e.VNet != vnetID || e.Gateway != 0 {
			continue
		}
		params := pve.Params{"zone": e.Zone, "ip": e.IP}
		if e.MAC != "" {
			params["mac"] = e.MAC
		}
		if err := srv.deleteFromSDN(ctx, "vnets/"+vnetID+"/ips", params); err != nil {
			return err
		}
	}
	return nil
}

func (srv *server) removeSubnets(ctx context.Context, vnetID string) error {
	subnets, err := srv.listSubnets(ctx, vnetID, nil)
	if err != nil {
		return err
	}
	for _, subnet := range subnets {
		if err := srv.deleteFromSDN(ctx, "vnets/"+vnetID+"/subnets/"+subnet.Subnet, nil); err != nil {
			return err
		}
	}
	return nil
}
