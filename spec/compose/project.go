package compose

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/compose-spec/compose-go/v2/types"

	"paddock/internal/config/yamlfile"
	"paddock/spec"
)

// A translator fills a Spec from a project.
type translator struct {
	*spec.Spec
	project *types.Project
	// uses are the variables that the file itself takes, and interpolated those of every file.
	uses         []use
	usesOf       map[string][]use // by variable
	interpolated map[string]bool
	// envFiles has the missing ones, by service.
	envFiles map[string][]string
	found    map[spec.Finding]bool
}

func (t *translator) refuse(key, format string, args ...any) {
	t.Origin.Refused = yamlfile.AddProblem(t.Origin.Refused, t.Origin.Problem(key, format, args...))
}

func (t *translator) note(key, format string, args ...any) {
	t.Origin.Notes = append(t.Origin.Notes, t.Origin.Problem(key, format, args...))
}

func (t *translator) translate() {
	t.Cluster.Pods = map[string]spec.Pod{}
	for _, name := range t.serviceOrder() {
		t.Boxes = append(t.Boxes, t.box(t.project.Services[name]))
	}
	t.applyLinks()
	used := t.project.WithoutUnnecessaryResources()
	for _, name := range slices.Sorted(maps.Keys(used.Networks)) {
		t.Networks = append(t.Networks, t.network(name, used.Networks[name]))
	}
	if t.Network(bridge) == nil && slices.ContainsFunc(t.Boxes, func(b spec.Box) bool {
		return len(b.Networks) > 0 && b.Networks[0].Network == bridge
	}) {
		t.Networks = append(t.Networks, spec.Network{Name: bridge, Open: true})
	}
	for _, name := range slices.Sorted(maps.Keys(used.Volumes)) {
		v := used.Volumes[name]
		t.private("volumes."+name, name, v.Name, bool(v.External), v.Driver, "local")
		t.Volumes = append(t.Volumes, name)
	}
	t.hostAliases()
	t.allowlists()
	t.placeK8sRules()
	t.cluster()
	t.machines()
	t.fromHost()
	const optIn = "unsafe_allow_writable_host_mounts"
	if settings, _ := t.project.Extensions["x-inspect_docker_sandbox"].(map[string]any); settings[optIn] != nil {
		var literal bool
		// Interpolation yields text, so a sample's metadata cannot switch this on.
		if t.WritableHostMounts, literal = settings[optIn].(bool); !literal {
			t.refuse("x-inspect_docker_sandbox."+optIn, "this must be true or false, without quotes or variables")
		}
	}
}

// serviceOrder is the file's order, with the default service moved first.
func (t *translator) serviceOrder() []string {
	names := slices.Sorted(maps.Keys(t.project.Services))
	slices.SortStableFunc(names, func(a, b string) int {
		return cmp.Compare(t.Origin.Lines["services."+a], t.Origin.Lines["services."+b])
	})
	first := slices.Index(names, "default")
	marked := false
	for i, name := range names {
		if !t.flag(t.project.Services[name], "x-default") {
			continue
		}
		if marked {
			t.refuse("services."+name+".x-default", "%s is the default already; mark only one service", names[first])
		}
		first, marked = i, true
	}
	if first < 0 {
		if len(names) > 1 {
			t.note("services."+names[0], "no service is named default or has x-default: true, so this first one is the default")
		}
		return names
	}
	return slices.Concat(names[first:first+1], names[:first], names[first+1:])
}

// flag reads a boolean extension, which quoting or interpolation may have made text.
func (t *translator) flag(s types.ServiceConfig, key string) bool {
	switch s.Extensions[key] {
	case true, "true", "True", "TRUE", "yes", "Yes", "on", 1:
		return true
	case nil, false, "false", "False", "FALSE", "no", "No", "off", "", 0:
		return false
	}
	t.refuse("services."+s.Name+"."+key, "this must be true or false")
	return false
}

// private refuses what would let samples share a network or volume.
func (t *translator) private(key, name, engineName string, external bool, driver, ownDriver string) {
	if external {
		t.refuse(key+".external", "samples would share this and reach each other; remove external, so that each gets its own")
	} else if engineName != projectName+"_"+name {
		t.note(key+".name", "ignored: each sample gets its own, under a name of its own")
	}
	if driver != "" && driver != ownDriver {
		t.refuse(key+".driver", "only the %s driver keeps samples apart; remove this key", ownDriver)
	}
}

func (t *translator) network(name string, n types.NetworkConfig) spec.Network {
	key := "networks." + name
	t.private(key, name, n.Name, bool(n.External), n.Driver, "bridge")
	if n.EnableIPv6 != nil && *n.EnableIPv6 {
		t.refuse(key+".enable_ipv6", "sandbox networks have only IPv4; remove this key")
	}
	if d := n.Ipam.Driver; d != "" && d != "default" {
		t.refuse(key+".ipam.driver", "only the default driver is supported; remove this key")
	}
	network := spec.Network{Name: name, Open: !n.Internal}
	for i, pool := range n.Ipam.Config {
		subnet, err := netip.ParsePrefix(pool.Subnet)
		if i > 0 || err != nil || !subnet.Addr().Is4() || subnet.Bits() > 30 {
			t.refuse(key+".ipam.config", "a network takes one IPv4 subnet, such as 10.5.0.0/24")
			continue
		}
		network.Subnet = subnet.Masked()
		if pool.Gateway != "" {
			if network.Gateway, _ = netip.ParseAddr(pool.Gateway); !subnet.Contains(network.Gateway) {
				t.refuse(key+".ipam.config.gateway", "%q is not an address in %s", pool.Gateway, subnet)
			}
		}
	}
	return network
}
