package proxmox

import (
	"fmt"
	"net/netip"
	"slices"
	"unicode/utf8"

	"paddock/internal/config/yamlfile"
	"paddock/spec"
)

const (
	maxVNets = 10
	maxAlias = 256 // characters
)

// readSDN reads the networks. A missing sdn_config means "auto", and null means no network.
func (t *translator) readSDN(top yamlfile.Object) {
	config := top.Get("sdn_config")
	_, isText := config.Data.(string)
	switch {
	case !top.Has("sdn_config") || config.Data == "auto":
		t.addNetwork(config, spec.Network{Name: "default", Open: true})
	case isText:
		config.Refuse("this must be auto, null, or hold vnet_configs")
	case config.Data != nil:
		t.readZone(config.Object())
	}
	t.vnets = len(t.Networks)
}

func (t *translator) addNetwork(from yamlfile.Value, n spec.Network) {
	t.Networks = append(t.Networks, n)
	t.Origin.Keys["networks."+n.Name] = from.Key
}

func (t *translator) readZone(config yamlfile.Object) {
	list := config.Get("vnet_configs")
	ipam := config.Get("use_pve_ipam_dnsnmasq") // The plugin spells it so.
	config.RefuseUnknown()
	vnets := list.NumberedList()
	z := zone{dhcp: ipam.BoolOr(true)}
	if len(vnets) == 0 || len(vnets) > maxVNets {
		list.Refuse("there are %d VNets; list 1 to %d, or write \"sdn_config: null\" for none", len(vnets), maxVNets)
		vnets = vnets[:min(len(vnets), maxVNets)]
	}
	for i, item := range vnets {
		vnet := item.Object()
		alias := vnet.Get("alias")
		n := spec.Network{Name: fmt.Sprint("vnet_", i), Segment: &spec.Segment{Alias: alias.Text()}}
		if utf8.RuneCountInString(n.Segment.Alias) > maxAlias {
			alias.Refuse("Proxmox allows an alias %d characters; shorten it", maxAlias)
		} else if n.Segment.Alias != "" {
			t.requireUnique(alias, "alias", n.Segment.Alias)
		}
		for _, item := range vnet.Get("subnets").NumberedList() {
			subnet := z.readSubnet(item.Object())
			n.Segment.Subnets = append(n.Segment.Subnets, subnet)
			n.Open = n.Open || subnet.Open
		}
		vnet.RefuseUnknown()
		t.addNetwork(item, n)
	}
	if z.dhcp && !z.hasRange && len(vnets) > 0 {
		ipam.Refuse("this is true, as it is by default, but no subnet has a DHCP range; add one under dhcp_ranges, or set this to false")
	}
}

// A zone holds what the subnets of all VNets must agree on.
type zone struct {
	dhcp, hasRange bool
	prefixes       []netip.Prefix
}

func (z *zone) readSubnet(o yamlfile.Object) spec.Subnet {
	s := spec.Subnet{Prefix: z.readPrefix(required(o, "cidr", "10.5.0.0/24")), Open: required(o, "snat", "false").BoolOr(false)}
	s.Gateway = readHostAddress(s.Prefix, required(o, "gateway", "10.5.0.1"))
	for _, item := range required(o, "dhcp_ranges", "[]").NumberedList() {
		ends := item.Object()
		first := readHostAddress(s.Prefix, required(ends, "start", "10.5.0.50"))
		last := readHostAddress(s.Prefix, required(ends, "end", "10.5.0.100"))
		ends.RefuseUnknown()
		z.hasRange = true
		switch {
		case !z.dhcp:
			item.Refuse("nothing serves DHCP when use_pve_ipam_dnsnmasq is false; remove the range, or set that to true")
		case !first.IsValid() || !last.IsValid():
			// The address has been refused already.
		case last.Less(first):
			item.Refuse("the range ends before it starts; swap %s and %s", first, last)
		case slices.ContainsFunc(s.DHCP, func(r [2]netip.Addr) bool { return !r[1].Less(first) && !last.Less(r[0]) }):
			item.Refuse("the range overlaps an earlier one; join them, or move one")
		}
		s.DHCP = append(s.DHCP, [2]netip.Addr{first, last})
	}
	o.RefuseUnknown()
	return s
}

// readPrefix returns the zero Prefix for what is not a subnet.
func (z *zone) readPrefix(v yamlfile.Value) netip.Prefix {
	p, err := netip.ParsePrefix(v.Text())
	other := slices.IndexFunc(z.prefixes, p.Overlaps)
	switch {
	case v.Data == nil:
	case err != nil || !p.Addr().Is4() || p.Bits() > 30:
		v.Refuse("%q is not an IPv4 subnet with room for a gateway and a VM; write one such as 10.5.0.0/24", v.Text())
		return netip.Prefix{}
	case p != p.Masked():
		v.Refuse("%s is an address in a subnet; write %s", p, p.Masked())
	case other >= 0:
		v.Refuse("%s overlaps %s, and the server routes both; move one", p, z.prefixes[other])
	default:
		z.prefixes = append(z.prefixes, p)
	}
	return p.Masked()
}

// readAddress returns the zero Addr for what is missing or not an IPv4 address.
func readAddress(v yamlfile.Value) netip.Addr {
	a, _ := netip.ParseAddr(v.Text())
	if v.Data != nil && !a.Is4() {
		v.Refuse("%q is not an IPv4 address; write one such as 10.5.0.10", v.Text())
		return netip.Addr{}
	}
	return a
}

// readHostAddress reads an address that a machine in the subnet can have.
func readHostAddress(subnet netip.Prefix, v yamlfile.Value) netip.Addr {
	a := readAddress(v)
	switch {
	case !a.IsValid() || !subnet.IsValid():
	case !subnet.Contains(a):
		v.Refuse("%s is outside %s; choose an address in it", a, subnet)
	case a == subnet.Addr() || !subnet.Contains(a.Next()):
		v.Refuse("%s is the network or broadcast address of %s; choose one between them", a, subnet)
	}
	return a
}
