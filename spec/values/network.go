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

// allowKey is the key under which later problems with a rule are reported.
const allowKey = "x-paddock.allow"

// protocolSuffixes has the endings of the rules for each protocol in allowDomainsPorts.
var protocolSuffixes = map[string][]string{"tcp": {""}, "udp": {"/udp"}, "any": {"", "/udp"}, "": {"", "/udp"}}

// readAllowlist turns the chart's four lists into Paddock's rules.
func (t *translator) readAllowlist(top object) {
	domains := top.Get("allowDomains")
	t.Origin.Keys[allowKey] = domains.Key
	names := domains.Texts()
	for i, name := range names {
		t.addRules(domains, i, allowlist.FromKubernetes(name)...)
	}
	t.readDomainPorts(top.Get("allowDomainsPorts"), names)

	ranges := top.Get("allowCIDR")
	for i, prefix := range ranges.Texts() {
		t.addRules(ranges, i, prefix+":*", prefix+":*/udp")
	}
	entities := top.Get("allowEntities")
	for i, entity := range entities.Texts() {
		rules, err := allowlist.FromEntity(entity)
		if err != nil {
			entities.RefuseItem(i, "%v", err)
		}
		t.addRules(entities, i, rules...)
	}
}

// readDomainPorts reads allowDomainsPorts. Each item opens a port on one of the domains, or on all.
func (t *translator) readDomainPorts(list value, domains []string) {
	for i, item := range list.List() {
		entry := item.Object()
		port := entry.Get("port").Port()
		domain := entry.Get("domain")
		protocol := entry.Get("protocol")
		entry.RefuseUnread(unknownKey)
		suffixes, known := protocolSuffixes[strings.ToLower(protocol.Text())]
		if !known {
			protocol.Refuse("this must be TCP, UDP or ANY")
		} else if domain.Stated() && !slices.Contains(domains, domain.Text()) {
			domain.Refuse("%q is not in allowDomains; list it there too", domain.Text())
		}
		if port == 0 || len(t.Origin.Refused) > 0 && len(domains) > 100 {
			continue // A file that is refused already needs no long list of rules.
		}
		hosts := domains
		if domain.Stated() {
			hosts = []string{domain.Text()}
		}
		for _, host := range hosts {
			for _, suffix := range suffixes {
				t.addRules(list, i, fmt.Sprintf("%s:%d%s", host, port, suffix))
			}
		}
	}
}

// addRules adds the rules that one item of a list stands for, and records that item's line for each.
func (t *translator) addRules(list value, index int, rules ...string) {
	for _, rule := range rules {
		if len(t.Allow) == maxRules {
			list.Refuse("the domains, ports and ranges make more than the limit of %d rules; "+
				"use wildcards, or name each port's domain", maxRules)
			return
		}
		if _, err := allowlist.Parse(rule); err != nil {
			list.RefuseItem(index, "%v", err)
			return
		}
		t.Allow = append(t.Allow, rule)
		t.Origin.Items[allowKey] = append(t.Origin.Items[allowKey], t.Origin.Item(list.Key, index, "").Line)
	}
}

// addNetwork declares a network. It is open only if there is an allowlist, which then closes it.
func (t *translator) addNetwork(name string) {
	if t.Network(name) == nil {
		t.Networks = append(t.Networks, spec.Network{Name: name, Open: t.Allow != nil})
	}
}

// readAttachments puts a service on its networks.
func (t *translator) readAttachments(b *spec.Box, service object) {
	ports := service.Get("ports")
	service.Get("dnsRecord").Bool() // Only the type is checked, since every service has a record here.
	aliases := append(service.Get("additionalDnsRecords").Texts(), t.prefix+"-"+b.Name)
	networks := service.Get("networks").Texts()
	b.Offline = service.Get("networkIsolated").Bool()
	if b.Offline {
		t.Origin.Keys[b.Key("network_mode")] = b.Key("networkIsolated")
		return
	}
	pod := t.Cluster.Pods[b.Name]
	for _, item := range ports.List() {
		o := item.Object()
		port := spec.Port{Number: o.Get("port").Port(), Protocol: strings.ToLower(cmp.Or(o.Get("protocol").Text(), "tcp"))}
		pod.Ingress = append(pod.Ingress, port)
	}
	t.Cluster.Pods[b.Name] = pod
	if pod.Ingress != nil && t.serviceCount > 1 {
		t.offCluster(func() {
			ports.Refuse(`only a Kubernetes cluster can keep neighbours to these ports; write "dnsRecord: true" in their place to open all`)
		})
	}
	for _, name := range networks {
		pod.Labels["aisi.gov.uk/network-"+name] = "true"
	}
	switch {
	case !t.hasNetworks && (t.serviceCount > 1 || t.Allow != nil):
		networks = []string{"default"}
		t.addNetwork("default")
	case !t.hasNetworks:
		networks = nil
	case networks == nil && t.Allow != nil:
		networks = []string{"only_" + b.Name} // The chart's names have no underscore, so this one is free.
		t.addNetwork(networks[0])
	}
	for _, name := range networks {
		b.Networks = append(b.Networks, spec.Attachment{Network: name, Aliases: aliases})
	}
}
