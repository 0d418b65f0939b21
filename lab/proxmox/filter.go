package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// The node's own network and the lab's host.
const management = "192.0.2.0/24,203.0.113.1"

// compileFirewall puts the rules in force once a second, as Proxmox's daemon does every ten.
func compileFirewall() {
	loaded := map[string][]string{}
	for range time.Tick(time.Second) {
		world.Lock()
		wanted := map[string][]string{"iptables-restore": packetRules(4), "ip6tables-restore": packetRules(6), "ebtables-restore": frameRules()}
		world.Unlock()
		for program, lines := range wanted {
			if !slices.Equal(loaded[program], lines) {
				warn(feed(lines, program))
				loaded[program] = lines
			}
		}
	}
}

func filtering() bool { return number(clusterFirewall.options["enable"], 0) != 0 }

// eachFiltered visits the NICs that a VM's firewall holds for, whether or not the VM runs.
func eachFiltered(visit func(v *vm, key string, n nic)) {
	for _, id := range sorted(vms) {
		for key, n := range vms[id].config.nics() {
			if filtering() && n.firewalled() && vms[id].firewall.options["enable"] == "1" {
				visit(vms[id], key, n)
			}
		}
	}
}

func frameRules() []string {
	lines := []string{"*filter", ":INPUT ACCEPT", ":FORWARD ACCEPT", ":OUTPUT ACCEPT"}
	eachFiltered(func(v *vm, key string, n nic) {
		if v.firewall.options["macfilter"] != "0" {
			lines = append(lines, fmt.Sprintf("-A FORWARD -i %s -s ! %s -j DROP", port("tap", v.id, key), n.mac))
		}
	})
	return lines
}

// table is the filter table of one version of IP.
type table struct {
	family int
	lines  []string
}

func (t *table) chain(name string) { t.lines = append(t.lines, ":"+name+" - [0:0]") }

func (t *table) add(chain, format string, args ...any) {
	t.lines = append(t.lines, "-A "+chain+" "+fmt.Sprintf(format, args...))
}

func packetRules(family int) []string {
	t := &table{family, []string{"*filter"}}
	if !filtering() {
		return append(t.lines, "COMMIT")
	}
	t.chain("refuse")
	t.add("refuse", "-p tcp -j REJECT --reject-with tcp-reset")
	t.add("refuse", "-j REJECT")
	t.known("FORWARD")
	if nodeFirewall.options["enable"] != "0" {
		t.host("INPUT", "in", "-i", "DROP")
		t.host("OUTPUT", "out", "-o", "ACCEPT")
	}
	eachFiltered(func(v *vm, key string, n nic) {
		t.guest(v, key, n, "in")
		t.guest(v, key, n, "out")
	})
	return append(t.lines, "COMMIT")
}

func (t *table) known(chain string) {
	t.add(chain, "-m conntrack --ctstate INVALID -j DROP")
	t.add(chain, "-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT")
}

// discovery admits IPv6's neighbour discovery, which comes before every rule.
func (t *table) discovery(chain string, f *firewall) {
	if t.family == 6 && f.options["ndp"] != "0" {
		for kind := 133; kind <= 136; kind++ {
			t.add(chain, "-p ipv6-icmp --icmpv6-type %d -j ACCEPT", kind)
		}
	}
}

func (t *table) host(chain, direction, device, policy string) {
	t.add(chain, "%s lo -j ACCEPT", device)
	t.known(chain)
	t.discovery(chain, nodeFirewall)
	t.add(chain, "-p 2 -j ACCEPT")
	for _, r := range slices.Concat(nodeFirewall.rules, clusterFirewall.rules) {
		switch {
		case r["iface"] == "":
			t.rule(chain, direction, "", r)
		case len(r["iface"]) <= 15:
			t.rule(chain, direction, device+" "+r["iface"], r)
		}
	}
	t.rule(chain, direction, "", rule{"enable": "1", "type": "in", "action": "ACCEPT", "source": management, "proto": "tcp", "dport": "22,8006"})
	t.add(chain, "-j %s", target(cmp.Or(clusterFirewall.options["policy_"+direction], policy)))
}

func (t *table) guest(v *vm, key string, n nic, direction string) {
	tap, options := port("tap", v.id, key), v.firewall.options
	chain := tap + "-" + direction
	t.chain(chain)
	from, to := 67, 68
	if t.family == 6 {
		from, to = 547, 546
	}
	side, policy := "out", "DROP"
	if direction == "out" {
		side, policy, from, to = "in", "ACCEPT", to, from
	}
	t.add("FORWARD", "-m physdev --physdev-is-bridged --physdev-%s %s -j %s", side, tap, chain)
	if options["dhcp"] != "0" {
		t.add(chain, "-p udp --sport %d --dport %d -j ACCEPT", from, to)
	}
	if direction == "out" {
		t.spoofing(chain, n, options)
	}
	t.discovery(chain, v.firewall)
	for _, r := range v.firewall.rules {
		if r["iface"] == "" || r["iface"] == key {
			t.rule(chain, direction, "", r)
		}
	}
	t.add(chain, "-j %s", target(cmp.Or(options["policy_"+direction], policy)))
}

func (t *table) spoofing(chain string, n nic, options map[string]string) {
	if options["macfilter"] != "0" {
		t.add(chain, "-m mac ! --mac-source %s -j DROP", n.mac)
	}
	if t.family == 6 && options["radv"] != "1" {
		t.add(chain, "-p ipv6-icmp --icmpv6-type 134 -j DROP")
	}
	// With no IP set, which the stand-in lacks, the filter admits only a link-local source.
	if options["ipfilter"] == "1" {
		t.add(chain, "%s -j DROP", map[int]string{6: "! -s fe80::/10"}[t.family])
	}
}

func (t *table) rule(chain, direction, match string, r rule) {
	if family, _ := r.family(); r["enable"] == "0" || r["type"] != direction || family != 0 && family != t.family {
		return
	}
	for _, part := range [][2]string{
		{"source", "-s"}, {"dest", "-d"}, {"proto", "-p"}, {"sport", "-m multiport --sports"}, {"dport", "-m multiport --dports"},
	} {
		if r[part[0]] != "" {
			match += " " + part[1] + " " + r[part[0]]
		}
	}
	t.add(chain, "%s -j %s", match, target(r["action"]))
}

func target(action string) string {
	if action == "REJECT" {
		return "refuse"
	}
	return action
}
