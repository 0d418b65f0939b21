package values

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"paddock/internal/gateway/allowlist"
	"paddock/spec"
)

// maxRules bounds the allowlist, which has a rule for each pair of a domain and a port.
const maxRules = 20_000

func (t *translator) allowlist(top object) {
	add := func(from value, index int, rules ...string) {
		for _, rule := range rules {
			if len(t.Allow) == maxRules {
				from.Refuse("the domains, ports and ranges make more than the limit of %d rules; "+
					"use wildcards, or name each port's domain", maxRules)
				return
			}
			if _, err := allowlist.Parse(rule); err != nil {
				t.Origin.Refused = append(t.Origin.Refused, t.Origin.Item(from.Key, index, "%v", err))
				return
			}
			t.Allow = append(t.Allow, rule)
			// So that what is said of a rule later points at the line that it came from.
			t.Origin.Items["x-paddock.allow"] = append(t.Origin.Items["x-paddock.allow"], t.Origin.Item(from.Key, index, "").Line)
		}
	}
	domains, ports, ranges, entities := top.Get("allowDomains"), top.Get("allowDomainsPorts"), top.Get("allowCIDR"), top.Get("allowEntities")
	t.Origin.Keys["x-paddock.allow"] = domains.Key
	names := domains.Texts()
	for i, name := range names {
		add(domains, i, allowlist.FromKubernetes(name)...)
	}
	for i, item := range ports.List() {
		extra := item.Object()
		port, domain, protocol := extra.Get("port").Port(), extra.Get("domain"), extra.Get("protocol")
		extra.Done(unknownKey)
		suffixes, known := map[string][]string{"tcp": {""}, "udp": {"/udp"}, "any": {"", "/udp"}, "": {"", "/udp"}}[strings.ToLower(protocol.Text())]
		if !known {
			protocol.Refuse("this must be TCP, UDP or ANY")
		} else if domain.Stated() && !slices.Contains(names, domain.Text()) {
			domain.Refuse("%q is not in allowDomains; list it there too", domain.Text())
		}
		if port == 0 || len(t.Origin.Refused) > 0 && len(names) > 100 {
			continue // a file that is refused already needs no long list of rules
		}
		hosts := names
		if domain.Stated() {
			hosts = []string{domain.Text()}
		}
		for _, name := range hosts {
			for _, suffix := range suffixes {
				add(ports, i, fmt.Sprintf("%s:%d%s", name, port, suffix))
			}
		}
	}
	for i, prefix := range ranges.Texts() {
		add(ranges, i, prefix+":*", prefix+":*/udp")
	}
	for i, entity := range entities.Texts() {
		rules, err := allowlist.FromEntity(entity)
		if err != nil {
			t.Origin.Refused = append(t.Origin.Refused, t.Origin.Item(entities.Key, i, "%v", err))
		}
		add(entities, i, rules...)
	}
}

// network declares a network. It is open only if there is an allowlist, which then closes it.
func (t *translator) network(name string) {
	if t.Network(name) == nil {
		t.Networks = append(t.Networks, spec.Network{Name: name, Open: t.Allow != nil})
	}
}

// attach puts a service on its networks.
func (t *translator) attach(b *spec.Box, service object) {
	records, ports, member := service.Get("additionalDnsRecords"), service.Get("ports"), service.Get("networks")
	service.Get("dnsRecord").Flag()
	aliases, networks := append(records.Texts(), t.prefix+"-"+b.Name), member.Texts()
	if b.Offline = service.Get("networkIsolated").Flag(); b.Offline {
		t.Origin.Keys[b.Key("network_mode")] = b.Key("networkIsolated")
		return
	}
	pod := t.Cluster.Pods[b.Name]
	for _, item := range ports.List() {
		o := item.Object()
		pod.Ingress = append(pod.Ingress, spec.Port{Number: o.Get("port").Port(), Protocol: strings.ToLower(cmp.Or(o.Get("protocol").Text(), "tcp"))})
	}
	if t.Cluster.Pods[b.Name] = pod; pod.Ingress != nil && t.services > 1 {
		t.offCluster(func() {
			ports.Refuse(`only a Kubernetes cluster can keep neighbours to these ports; write "dnsRecord: true" in their place to open all`)
		})
	}
	for _, name := range networks {
		pod.Labels["aisi.gov.uk/network-"+name] = "true"
	}
	switch {
	case !t.segmented && (t.services > 1 || t.Allow != nil):
		networks = []string{"default"}
		t.network("default")
	case !t.segmented:
		networks = nil
	case networks == nil && t.Allow != nil:
		networks = []string{"only_" + b.Name} // the chart's names have no underscore
		t.network(networks[0])
	}
	for _, name := range networks {
		b.Networks = append(b.Networks, spec.Attachment{Network: name, Aliases: aliases})
	}
}
