package proxmox

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"paddock/backend/proxmox/internal/pve"
	"paddock/internal/testing/tier"
	"paddock/spec"
)

// layOut lays out a sandbox for a fake server, whose one template has this OS type and is also the gateways'.
func layOut(t *testing.T, s *spec.Spec, ostype string) (*sandbox, error) {
	t.Helper()
	settings := &settings{Options: Options{GatewayTemplate: labMachine.Template}, subnets: netip.MustParsePrefix("10.216.0.0/14")}
	srv := fakeServer(t, settings, cannedRoutes{
		"version": `{"version": "9.1.9"}`,
		"network": `[{"cidr": "192.0.2.2/24", "cidr6": "2001:db8::2/64"}]`,
		"options": `{"enable": 1}`,
		"vnets":   `[]`,
		"qemu":    fmt.Sprintf(`[{"vmid": 9000, "template": 1, "tags": "inspect;%s"}]`, labMachine.Template),
		"config":  fmt.Sprintf(`{"ostype": %q}`, ostype),
	})
	srv.Host = "192.0.2.2" // an address, so that nothing is looked up
	return (&plan{settings: settings, spec: s}).newSandbox(t.Context(), srv, ignoreNotice)
}

func TestAWindowsTemplateForGatewaysIsRefused(t *testing.T) {
	tier.Declare(t, tier.Quick)
	_, err := layOut(t, oneVM(spec.Network{Name: "closed"}), "win11")
	wantError(t, err, "PADDOCK_PROXMOX_GATEWAY_TEMPLATE", "this needs Linux")
}

func TestAFixedAddressWithoutDHCPIsNotAwaited(t *testing.T) {
	tier.Declare(t, tier.Quick)
	subnet := spec.Subnet{Prefix: netip.MustParsePrefix("192.168.78.0/24")}
	from := oneVM(spec.Network{Name: "closed", Segment: &spec.Segment{Subnets: []spec.Subnet{subnet}}})
	from.Boxes[0].Networks[0].Address = netip.MustParseAddr("192.168.78.9")
	s, err := layOut(t, from, "l26")
	must(t, err)
	want(t, "there is a gateway", s.gatewayVM != nil, false)
	b := &box{machine: s.machines[0]}
	must(t, b.awaitAddresses(t.Context()))
}

func formatRules(rules []pve.Params) string {
	var text strings.Builder
	for _, rule := range rules {
		fmt.Fprintf(&text, "\n%s %s %s", rule["iface"], rule["type"], rule["action"])
		for _, key := range []string{"source", "dest", "proto", "dport"} {
			if value, ok := rule[key]; ok {
				fmt.Fprintf(&text, " %s=%s", key, value)
			}
		}
	}
	return text.String()
}

// The order of the rules decides what they do.
func TestTheRulesOfAnOpenAndAClosedNetwork(t *testing.T) {
	tier.Declare(t, tier.Quick)
	open := spec.Network{Name: "open", Open: true, Subnet: netip.MustParsePrefix("192.168.77.0/24")}
	s, err := layOut(t, oneVM(open, spec.Network{Name: "closed"}), "l26")
	must(t, err)
	vm := s.machines[0]
	vm.id = 123456
	s.segments[0].bridge = "vnet"
	want(t, "the node's rules", formatRules(s.hostRules()), `
vnet in ACCEPT proto=udp dport=53,67
vnet in ACCEPT proto=tcp dport=53
vnet in REJECT
tap123456i0 in DROP
fwbr123456i0 in DROP
tap123456i1 in DROP`)
	want(t, "the open NIC's rules", formatRules(s.nicRules(vm.nics[0])), `
net0 out ACCEPT dest=192.168.77.0/24
net0 out REJECT dest=192.0.2.0/24 proto=tcp dport=22,3128,5900:5999,8006
net0 out REJECT dest=2001:db8::/64 proto=tcp dport=22,3128,5900:5999,8006
net0 out REJECT proto=tcp dport=8006
net0 out REJECT dest=169.254.0.0/16,100.100.100.200,168.63.129.16
net0 out ACCEPT source=192.168.77.0/24
net0 in ACCEPT source=192.168.77.0/24
net0 out DROP
net0 in DROP`)
}

func TestChosenSubnetsAvoidThoseInUse(t *testing.T) {
	tier.Declare(t, tier.Quick)
	var others []*sandbox
	choose := func(network spec.Network) (*sandbox, error) {
		s, err := layOut(t, oneVM(network), "l26")
		must(t, err)
		s.settings.subnets = netip.MustParsePrefix("10.216.0.0/22")
		return s, s.chooseSubnets(t.Context(), others)
	}
	chosen := map[netip.Prefix]bool{}
	for range 4 {
		s, err := choose(openNetwork)
		must(t, err)
		chosen[s.openSubnets()[0]] = true
		others = append(others, s)
	}
	want(t, "different subnets", len(chosen), 4)
	_, err := choose(openNetwork)
	wantError(t, err, "every subnet of 10.216.0.0/22 is in use")
	_, err = choose(spec.Network{Name: "stated", Open: true, Subnet: netip.MustParsePrefix("10.216.1.128/25")})
	wantError(t, err, "another sandbox has the subnet 10.216.1.128/25")
	// The host does not route a closed network, so that may have the subnet of another sandbox.
	_, err = choose(spec.Network{Name: "closed"})
	must(t, err)
}
