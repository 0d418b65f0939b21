package proxmox

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"paddock/internal/config/yamlfile"
	"paddock/spec"
)

// maxNICs is what Proxmox allows a VM.
const maxNICs = 32

func (t *translator) nics(b *spec.Box, list yamlfile.Value) {
	attach := func(from yamlfile.Value, a spec.Attachment) {
		b.Networks = append(b.Networks, a)
		if key := b.Key("networks." + a.Network); t.Origin.Keys[key] == "" {
			t.Origin.Keys[key] = from.Key
		}
	}
	nics := list.Items()
	switch {
	case len(nics) > maxNICs:
		list.Refuse("there are %d NICs; list at most %d", len(nics), maxNICs)
		return
	case list.Data != nil:
	case b.Machine.Template != "":
		own := spec.Network{Name: "template_" + b.Name, Open: true, Segment: &spec.Segment{Existing: true}}
		t.addNetwork(list, own)
		attach(list, spec.Attachment{Network: own.Name})
	case t.vnets > 0:
		attach(list, spec.Attachment{Network: t.Networks[0].Name})
	}
	for _, item := range nics {
		attach(item, t.nic(item.Object()))
	}
}

func (t *translator) nic(nic yamlfile.Object) spec.Attachment {
	alias, mac, ipv4 := required(nic, "vnet_alias", "lan"), nic.Get("mac"), nic.Get("ipv4")
	nic.Close()
	a := spec.Attachment{MAC: t.mac(mac), Address: address(ipv4)}
	if a.Address.IsValid() && mac.Data == nil {
		ipv4.Refuse("DHCP gives out a fixed address by MAC; add one, as in \"mac: 02:00:00:00:00:01\"")
	}
	if alias.Text() == "" {
		if alias.Data == "" {
			alias.Refuse("this is empty; give the alias of a VNet")
		}
		return a
	}
	n := t.vnet(alias)
	if a.Network = n.Name; a.Address.IsValid() {
		t.reserve(ipv4, a.Address, n.Segment)
	}
	return a
}

// vnet returns the config's VNet with this alias, or else one that stands for the server's.
func (t *translator) vnet(alias yamlfile.Value) spec.Network {
	if i := slices.IndexFunc(t.Networks, func(n spec.Network) bool { return n.Segment != nil && n.Segment.Alias == alias.Text() }); i >= 0 {
		return t.Networks[i]
	}
	n := spec.Network{Name: fmt.Sprint("existing_", len(t.Networks)), Open: true, Segment: &spec.Segment{Existing: true, Alias: alias.Text()}}
	if t.vnets > 0 && t.Networks[0].Segment != nil {
		alias.Note("sdn_config has no VNet %q, so this is the server's own, which samples share; check the spelling", alias.Text())
	}
	t.addNetwork(alias, n)
	return n
}

// mac returns the address in upper case, with colons.
func (t *translator) mac(v yamlfile.Value) string {
	parsed, err := net.ParseMAC(v.Text())
	mac := strings.ToUpper(parsed.String())
	switch {
	case v.Data == nil:
	case err != nil || len(parsed) != 6:
		v.Refuse("%q is not a MAC address; write one such as 02:00:00:00:00:01", v.Text())
	case parsed[0]&1 == 1 || mac == "00:00:00:00:00:00":
		v.Refuse("no NIC can have %s, which is multicast or zero; start it with 02", mac)
	default:
		t.claim(v, "MAC", mac)
	}
	return mac
}

// reserve checks that DHCP on the segment can give out the address.
func (t *translator) reserve(v yamlfile.Value, a netip.Addr, on *spec.Segment) {
	switch i := slices.IndexFunc(on.Subnets, func(s spec.Subnet) bool { return s.Prefix.Contains(a) }); {
	case on.Existing:
		v.Refuse("a fixed address needs a VNet from sdn_config, and none there has the alias %q; correct the alias, or remove this key", on.Alias)
	case i < 0:
		v.Refuse("%s is in no subnet of the VNet %q; choose an address in one", a, on.Alias)
	case len(on.Subnets[i].DHCP) == 0:
		v.Refuse("DHCP gives out a fixed address, and %s has none; add a range to its dhcp_ranges", on.Subnets[i].Prefix)
	case a == on.Subnets[i].Gateway:
		v.Refuse("%s is the gateway's address; choose another", a)
	default:
		t.claim(v, "address", hostIn(on.Subnets[i].Prefix, v).String())
	}
}
