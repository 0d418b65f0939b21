package values

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"paddock/internal/allow"
	"paddock/spec"
)

func (t *translator) allowlist(top object) {
	add := func(from value, index int, rules ...string) {
		for _, rule := range rules {
			if _, err := allow.Parse(rule); err != nil {
				t.Origin.Refused = append(t.Origin.Refused, t.Origin.Item(from.key, index, "%v", err))
				return
			}
			t.Allow = append(t.Allow, rule)
			// So that what is said of a rule later points at the line that it came from.
			t.Origin.Items["x-paddock.allow"] = append(t.Origin.Items["x-paddock.allow"], t.Origin.Item(from.key, index, "").Line)
		}
	}
	domains, ports, ranges, entities := top.get("allowDomains"), top.get("allowDomainsPorts"), top.get("allowCIDR"), top.get("allowEntities")
	t.Origin.Keys["x-paddock.allow"] = domains.key
	names := domains.texts()
	for i, name := range names {
		add(domains, i, allow.FromKubernetes(name)...)
	}
	for i, item := range ports.list() {
		extra := item.object()
		port, domain, protocol := extra.get("port").port(), extra.get("domain"), extra.get("protocol")
		extra.done()
		suffixes, known := map[string][]string{"tcp": {""}, "udp": {"/udp"}, "any": {"", "/udp"}, "": {"", "/udp"}}[strings.ToLower(protocol.text())]
		if !known {
			protocol.refuse("this must be TCP, UDP or ANY")
		} else if domain.stated() && !slices.Contains(names, domain.text()) {
			domain.refuse("%q is not in allowDomains; list it there too", domain.text())
		}
		for _, name := range names {
			for _, suffix := range suffixes {
				if port != 0 && (!domain.stated() || domain.text() == name) {
					add(ports, i, fmt.Sprintf("%s:%d%s", name, port, suffix))
				}
			}
		}
	}
	for i, prefix := range ranges.texts() {
		add(ranges, i, prefix+":*", prefix+":*/udp")
	}
	for i, entity := range entities.texts() {
		rules, err := allow.FromEntity(entity)
		if err != nil {
			t.Origin.Refused = append(t.Origin.Refused, t.Origin.Item(entities.key, i, "%v", err))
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
	records, ports, member := service.get("additionalDnsRecords"), service.get("ports"), service.get("networks")
	service.get("dnsRecord").flag()
	aliases, networks := append(records.texts(), t.prefix+"-"+b.Name), member.texts()
	if b.Offline = service.get("networkIsolated").flag(); b.Offline {
		t.Origin.Keys[b.Key("network_mode")] = b.Key("networkIsolated")
		return
	}
	pod := t.Cluster.Pods[b.Name]
	for _, item := range ports.list() {
		o := item.object()
		pod.Ingress = append(pod.Ingress, spec.Port{Number: o.get("port").port(), Protocol: strings.ToLower(cmp.Or(o.get("protocol").text(), "tcp"))})
	}
	if t.Cluster.Pods[b.Name] = pod; pod.Ingress != nil && t.services > 1 {
		t.offCluster(func() {
			ports.refuse(`only a Kubernetes cluster can keep neighbours to these ports; write "dnsRecord: true" in their place to open all`)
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
