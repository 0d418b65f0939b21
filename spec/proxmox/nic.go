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

// readNICs attaches a VM to its networks. Without a list, a VM from a template keeps the
// template's NICs, and any other VM gets one NIC on the first VNet.
func (t *translator) readNICs(b *spec.Box, list yamlfile.Value) {
	attach := func(from yamlfile.Value, a spec.Attachment) {
		b.Networks = append(b.Networks, a)
		if key := b.Key("networks." + a.Network); t.Origin.Keys[key] == "" {
			t.Origin.Keys[key] = from.Key
		}
	}
	nics := list.NumberedList()
	switch {
	case len(nics) > maxNICs:
		list.Refuse("there are %d NICs; list at most %d", len(nics), maxNICs)
		return
	case list.Data != nil:
		// A stated list gets no default, even if it is empty.
	case b.Machine.Template != "":
		own := spec.Network{Name: "template_" + b.Name, Open: true, Segment: &spec.Segment{Existing: true}}
		t.addNetwork(list, own)
		attach(list, spec.Attachment{Network: own.Name})
	case t.vnets > 0:
		attach(list, spec.Attachment{Network: t.Networks[0].Name})
	}
	for _, item := range nics {
		attach(item, t.readNIC(item.Object()))
	}
}

func (t *translator) readNIC(nic yamlfile.Object) spec.Attachment {
	alias := required(nic, "vnet_alias", "lan")
	mac := nic.Get("mac")
	ipv4 := nic.Get("ipv4")
	nic.RefuseUnknown()
	a := spec.Attachment{MAC: t.readMAC(mac), Address: readAddress(ipv4)}
	if a.Address.IsValid() && mac.Data == nil {
		ipv4.Refuse("DHCP gives out a fixed address by MAC; add one, as in \"mac: 02:00:00:00:00:01\"")
	}
	if alias.Text() == "" {
		if alias.Data == "" {
			alias.Refuse("this is empty; give the alias of a VNet")
		}
		return a
	}
	n := t.findVNet(alias)
	a.Network = n.Name
	if a.Address.IsValid() {
		t.reserve(ipv4, a.Address, n.Segment)
	}
	return a
}

// findVNet returns the config's VNet with this alias, or else one that stands for the server's.
func (t *translator) findVNet(alias yamlfile.Value) spec.Network {
	for _, n := range t.Networks {
		if n.Segment != nil && n.Segment.Alias == alias.Text() {
			return n
		}
	}
	n := spec.Network{
		Name:    fmt.Sprint("existing_", len(t.Networks)),
		Open:    true,
		Segment: &spec.Segment{Existing: true, Alias: alias.Text()},
	}
	if t.vnets > 0 && t.Networks[0].Segment != nil {
		alias.Note("sdn_config has no VNet %q, so this is the server's own, which samples share; check the spelling", alias.Text())
	}
	t.addNetwork(alias, n)
	return n
}

// readMAC returns the address in upper case, with colons.
func (t *translator) readMAC(v yamlfile.Value) string {
	parsed, err := net.ParseMAC(v.Text())
	mac := strings.ToUpper(parsed.String())
	switch {
	case v.Data == nil:
	case err != nil || len(parsed) != 6:
		v.Refuse("%q is not a MAC address; write one such as 02:00:00:00:00:01", v.Text())
	case parsed[0]&1 == 1 || mac == "00:00:00:00:00:00":
		v.Refuse("no NIC can have %s, which is multicast or zero; start it with 02", mac)
	default:
		t.requireUnique(v, "MAC", mac)
	}
	return mac
}

// reserve checks that DHCP on the segment can give out the address.
func (t *translator) reserve(v yamlfile.Value, a netip.Addr, segment *spec.Segment) {
	i := slices.IndexFunc(segment.Subnets, func(s spec.Subnet) bool { return s.Prefix.Contains(a) })
	switch {
	case segment.Existing:
		v.Refuse("a fixed address needs a VNet from sdn_config, and none there has the alias %q; "+
			"correct the alias, or remove this key", segment.Alias)
	case i < 0:
		v.Refuse("%s is in no subnet of the VNet %q; choose an address in one", a, segment.Alias)
	case len(segment.Subnets[i].DHCP) == 0:
		v.Refuse("DHCP gives out a fixed address, and %s has none; add a range to its dhcp_ranges", segment.Subnets[i].Prefix)
	case a == segment.Subnets[i].Gateway:
		v.Refuse("%s is the gateway's address; choose another", a)
	default:
		t.requireUnique(v, "address", readHostAddress(segment.Subnets[i].Prefix, v).String())
	}
}
