package proxmox

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"paddock/backend/proxmox/internal/pve"
)

const (
	sshPort = 22
	dnsPort = 53
	apiPort = 8006
	// managementPorts are a node's SSH, its SPICE proxy and its VNC consoles.
	managementPorts = "22,3128,5900:5999"
	// cloudMetadata is where clouds serve a machine its credentials.
	cloudMetadata = "169.254.0.0/16,100.100.100.200,168.63.129.16"
	// maxPrefixesInRule keeps the address list of one rule short.
	maxPrefixesInRule = 10
)

var linkLocalIPv6 = netip.MustParsePrefix("fe80::/10")

// newRule returns a firewall rule for the packets on one interface that fit match, which may be nil.
func newRule(direction, action, iface string, match pve.Params) pve.Params {
	rule := pve.Params{"type": direction, "action": action, "iface": iface, "enable": true}
	maps.Copy(rule, match)
	return rule
}

// hostRules returns the node's rules that close the host to the sandbox. They go by where
// a packet arrives, so they hold for every address that the host has or gets, and for IPv6.
func (s *sandbox) hostRules() []pve.Params {
	var rules []pve.Params
	for _, seg := range s.segments {
		if seg.Open && !seg.existing {
			// The host serves DNS and DHCP here, and nothing else.
			rules = append(rules,
				newRule("in", "ACCEPT", seg.bridge, pve.Params{"proto": "udp", "dport": "53,67"}),
				newRule("in", "ACCEPT", seg.bridge, pve.Params{"proto": "tcp", "dport": "53"}),
				newRule("in", "REJECT", seg.bridge, nil))
		}
	}
	for _, m := range s.machines {
		if m.isGateway() {
			continue
		}
		for _, n := range m.nics {
			// A bridge hands frames for the addresses 01:80:c2:* to the host, whatever their VLAN.
			rules = append(rules, newRule("in", "DROP", fmt.Sprintf("tap%di%d", m.id, n.index), nil))
			if n.segment.Open {
				rules = append(rules, newRule("in", "DROP", fmt.Sprintf("fwbr%di%d", m.id, n.index), nil))
			}
		}
	}
	return rules
}

// nicRules returns a VM's rules for a NIC on an open segment. They keep it from the cluster's
// other nodes and, on a segment of the sandbox's own, from other samples and IPv6.
func (s *sandbox) nicRules(n *nic) []pve.Params {
	var rules []pve.Params
	add := func(direction, action string, match pve.Params) {
		rules = append(rules, newRule(direction, action, n.key(), match))
	}
	ownLists := addressLists(n.segment.prefixes())
	// Behind SNAT a VM looks like the node itself, which the other nodes trust.
	management := s.facts.addresses
	if n.segment.existing {
		management = slices.Concat(management, s.operatorRouters, []netip.Prefix{s.settings.subnets, linkLocalIPv6})
	}

	for _, list := range ownLists {
		add("out", "ACCEPT", pve.Params{"dest": list})
	}
	for _, list := range addressLists(management) {
		add("out", "REJECT", pve.Params{"dest": list, "proto": "tcp", "dport": fmt.Sprintf("%s,%d", managementPorts, s.server.Port)})
	}
	add("out", "REJECT", pve.Params{"proto": "tcp", "dport": strconv.Itoa(apiPort)})
	add("out", "REJECT", pve.Params{"dest": cloudMetadata})
	if n.segment.existing {
		return rules
	}
	for _, list := range ownLists {
		add("out", "ACCEPT", pve.Params{"source": list})
	}
	for _, list := range ownLists {
		add("in", "ACCEPT", pve.Params{"source": list})
	}
	add("out", "DROP", nil)
	add("in", "DROP", nil)
	return rules
}

// addressLists writes prefixes as rules take them: a few in each list, and IPv4 apart from IPv6.
func addressLists(prefixes []netip.Prefix) []string {
	var ipv4, ipv6 []string
	for _, p := range prefixes {
		text := p.Masked().String()
		switch {
		case !p.IsValid(), slices.Contains(ipv4, text), slices.Contains(ipv6, text):
			continue
		case p.Addr().Is4():
			ipv4 = append(ipv4, text)
		default:
			ipv6 = append(ipv6, text)
		}
	}
	var lists []string
	for _, family := range [][]string{ipv4, ipv6} {
		for chunk := range slices.Chunk(family, maxPrefixesInRule) {
			lists = append(lists, strings.Join(chunk, ","))
		}
	}
	return lists
}
