package proxmox

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"paddock/backend/proxmox/internal/pve"
)

const (
	apiPort = 8006
	// metadata is where clouds serve a machine its credentials.
	metadata = "169.254.0.0/16,100.100.100.200,168.63.129.16"
)

func rule(direction, action, iface string, match pve.Params) pve.Params {
	r := pve.Params{"type": direction, "action": action, "iface": iface, "enable": true}
	maps.Copy(r, match)
	return r
}

// addRules puts rules, in order, above those that are there.
func (s *sandbox) addRules(ctx context.Context, path string, rules []pve.Params) error {
	for _, r := range slices.Backward(rules) {
		r["comment"] = s.text()
		if err := s.server.api.Do(ctx, http.MethodPost, path+"/firewall/rules", r, nil); err != nil {
			return fmt.Errorf("adding a firewall rule: %w", err)
		}
	}
	return nil
}

// hostRules close the host to the sandbox. They go by where a packet arrives, so
// they hold for every address that the host has or gets, and for IPv6.
func (s *sandbox) hostRules() (rules []pve.Params) {
	for _, g := range s.segments {
		if g.Open && !g.existing {
			rules = append(rules,
				rule("in", "ACCEPT", g.bridge, pve.Params{"proto": "udp", "dport": "53,67"}),
				rule("in", "ACCEPT", g.bridge, pve.Params{"proto": "tcp", "dport": "53"}),
				rule("in", "REJECT", g.bridge, nil))
		}
	}
	for _, m := range s.machines {
		for _, n := range m.nics {
			// A bridge hands frames for 01:80:c2 addresses to the host, whatever their VLAN.
			if m != s.gateway {
				rules = append(rules, rule("in", "DROP", fmt.Sprintf("tap%di%d", m.id, n.index), nil))
			}
			if m != s.gateway && n.segment.Open {
				rules = append(rules, rule("in", "DROP", fmt.Sprintf("fwbr%di%d", m.id, n.index), nil))
			}
		}
	}
	return rules
}

// lists writes prefixes as a rule takes them: a few at a time, and one family in each.
func lists(prefixes []netip.Prefix) (texts []string) {
	families := map[bool][]string{}
	for _, p := range prefixes {
		if text := p.Masked().String(); p.IsValid() && !slices.Contains(families[p.Addr().Is4()], text) {
			families[p.Addr().Is4()] = append(families[p.Addr().Is4()], text)
		}
	}
	for _, family := range [][]string{families[true], families[false]} {
		for some := range slices.Chunk(family, 10) {
			texts = append(texts, strings.Join(some, ","))
		}
	}
	return texts
}

// nicRules are for a NIC that is not closed. They keep it from the cluster's
// other nodes and, on a network of ours, from other samples and IPv6.
func (s *sandbox) nicRules(n *nic) (rules []pve.Params) {
	iface := fmt.Sprintf("net%d", n.index)
	add := func(direction, action, side string, prefixes []netip.Prefix, match pve.Params) {
		for _, list := range lists(prefixes) {
			r := rule(direction, action, iface, match)
			r[side], rules = list, append(rules, r)
		}
	}
	var own []netip.Prefix
	for _, subnet := range n.segment.subnets {
		own = append(own, subnet.Prefix)
	}
	// Behind SNAT a VM looks like the node itself, which the other nodes trust.
	managed := s.facts.addresses
	if n.segment.existing {
		managed = slices.Concat(managed, s.routers, []netip.Prefix{s.settings.subnets, netip.MustParsePrefix("fe80::/10")})
	}
	add("out", "ACCEPT", "dest", own, nil)
	add("out", "REJECT", "dest", managed, pve.Params{"proto": "tcp", "dport": fmt.Sprintf("22,3128,5900:5999,%d", s.server.Port)})
	rules = append(rules, rule("out", "REJECT", iface, pve.Params{"proto": "tcp", "dport": fmt.Sprint(apiPort)}), rule("out", "REJECT", iface, pve.Params{"dest": metadata}))
	if n.segment.existing {
		return rules
	}
	add("out", "ACCEPT", "source", own, nil)
	add("in", "ACCEPT", "source", own, nil)
	return append(rules, rule("out", "DROP", iface, nil), rule("in", "DROP", iface, nil))
}

func (m *machine) filter(ctx context.Context) error {
	var rules []pve.Params
	for _, n := range m.nics {
		if n.segment.Open {
			rules = append(rules, m.sandbox.nicRules(n)...)
		}
	}
	if rules == nil {
		return nil
	} else if err := m.sandbox.addRules(ctx, m.path(), rules); err != nil {
		return err
	}
	// A VM may hold containers or VMs with hardware addresses of their own.
	return m.server.api.Do(ctx, http.MethodPut, m.path()+"/firewall/options", pve.Params{
		"enable": true, "policy_in": "ACCEPT", "policy_out": "ACCEPT", "dhcp": true, "ndp": false, "macfilter": false, "ipfilter": false,
	}, nil)
}

// removeRules removes the rules that have the mark. A rule is named by its
// position, so each removal states the digest of the list that it means.
func (v *server) removeRules(ctx context.Context, path string, m mark) error {
	v.ruling.Lock()
	defer v.ruling.Unlock()
	type listedRule struct {
		Pos             pve.Number
		Comment, Digest string
	}
	for begun := time.Now(); ; {
		all, err := pve.Get[[]listedRule](ctx, v.api, path+"/firewall/rules", nil)
		i := slices.IndexFunc(all, func(r listedRule) bool { return m.covers(r.Comment) })
		if i < 0 {
			return err
		} else if all[i].Digest == "" {
			return fmt.Errorf("the server gives no digest for the firewall rules of %s, so none can be removed safely", path)
		}
		err = v.api.Once(ctx, http.MethodDelete, fmt.Sprintf("%s/firewall/rules/%d", path, all[i].Pos), pve.Params{"digest": all[i].Digest}, nil)
		if again := pve.Away(err) || pve.Says(err, "modified", "no rule at", "lock"); err != nil && (!again || time.Since(begun) > time.Minute || !pve.Pause(ctx, begun)) {
			return fmt.Errorf("a firewall rule of %s: %w", path, err)
		}
	}
}
