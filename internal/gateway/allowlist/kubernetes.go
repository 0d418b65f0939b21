package allowlist

import "fmt"

// FromKubernetes returns the rules for one of the Kubernetes plugin's allowed
// domains. There a lone "*" is for every port.
func FromKubernetes(domain string) []string {
	if domain == "*" {
		return Everything()
	}
	return []string{domain}
}

// FromEntity returns the rules for one of Cilium's entities.
func FromEntity(entity string) ([]string, error) {
	if entity != "world" && entity != "all" {
		const advice = "list its address instead, which the operator must admit"
		return nil, fmt.Errorf("%q is part of a cluster, and only world and all have a meaning here; %s", entity, advice)
	}
	return Everything(), nil
}
