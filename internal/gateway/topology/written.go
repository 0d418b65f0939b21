package topology

import (
	"maps"
	"slices"

	"paddock/internal/gateway/allowlist"
	"paddock/spec"
)

// Written is a rule, and where the file has it.
type Written struct {
	Rule allowlist.Rule
	At   spec.Problem
}

// sourceKeys are the keys of other formats whose items become rules.
var sourceKeys = []string{
	"allowDomainsPorts", "allowCIDR", "allowEntities",
	"x-inspect_k8s_sandbox.allow_domains", "x-inspect_k8s_sandbox.allow_entities",
	"x-k8s.allow_domains", "x-k8s.allow_entities",
}

// place locates a rule under the file's own key. Several such keys may feed one list.
func (p *Topology) place(key string, index int) spec.Problem {
	origin := &p.Spec.Origin
	at := origin.Item(key, index, "")
	for _, list := range sourceKeys {
		if _, has := slices.BinarySearch(origin.Items[list], at.Line); has {
			at.Key = list
		}
	}
	return at
}

// InForce returns the written rules that some box has, at least during setup.
func (p *Topology) InForce() []Written {
	inForce := map[allowlist.Rule]bool{}
	counted := map[*allowlist.Rule]bool{}
	for _, list := range append(slices.Collect(maps.Values(p.Rules)), p.Setup) {
		// Most boxes share one list.
		if len(list) == 0 || counted[&list[0]] {
			continue
		}
		counted[&list[0]] = true
		for _, r := range list {
			inForce[r] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(p.Written), func(w Written) bool { return !inForce[w.Rule] })
}

// Widest rates the network in its most open phase.
func (p *Topology) Widest() int {
	return min(Level(p.Rules), level(slices.Concat(p.Setup, p.Rules[p.SetupBox])))
}
