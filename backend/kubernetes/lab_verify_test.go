package kubernetes

import (
	"testing"
	"time"

	"paddock/internal/audit"
	"paddock/internal/testing/tier"
	"paddock/internal/testing/verifytest"
)

func TestVerifyPasses(t *testing.T) {
	for class, c := range map[string]struct{ allowlist, profile, boundary string }{
		"runc":   {"x-paddock: {allow: [allowed.test]}", "T0.H2.N1", "shared"},
		"gvisor": {"", "T0.H2.N2", "gvisor"},
	} {
		t.Run(class, func(t *testing.T) {
			s := parallelTestbed(t, tier.Lab)
			s.options.RuntimeClass = class
			s.kubectl("", "create", "clusterrole", s.namespace, "--verb=get", "--resource=nodes")
			s.kubectl("", "create", "clusterrolebinding", s.namespace,
				"--clusterrole="+s.namespace, "--serviceaccount="+s.namespace+":paddock")
			from := loadCompose(t, "services: {default: {<<: *box, mem_limit: 256m, cpus: 0.5, volumes: [/data]}}\n"+c.allowlist)
			probes := append([]string{"memory-limit", "cpu-limit", "target"}, verifytest.Everywhere...)
			v := verifytest.Run(t, s.newRun(), from, "other.test:80").Passes(c.profile, probes...)
			want(t, "the boundary", v.Boundaries["default"], c.boundary)
			contains(t, v.Versions, "kubernetes:v1.", "kubelet on node:v1.", "runtime on node:containerd://")
		})
	}
}

func TestVerifyFailsAClusterThatIgnoresPolicy(t *testing.T) {
	s := serialTestbed(t, tier.Lab)
	run := s.newRun(policyTimeout(time.Second))
	ignorePolicies(t)
	verifytest.Run(t, run, loadCompose(t, "services: {default: *box}")).
		Is(audit.Failed, "T0.H0.N0").
		Fails("outside", "enforces NetworkPolicy")
}

// The probe at a pod's start tries none of these ports.
func TestVerifyFindsAPolicyThatOpensHighPortsAndAToken(t *testing.T) {
	s := parallelTestbed(t, tier.Lab)
	s.apply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: high},
		spec: {podSelector: {}, policyTypes: [Ingress, Egress], ingress: [{}], egress: [{ports: [{port: 20000, endPort: 65535}]}]}}`)
	from := loadValues(t, `
		services: {default: {image: IMAGE, runtimeClassName: runc, command: [sleep, infinity]}}
		automountServiceAccountToken: true`)
	verifytest.Run(t, s.newRun(), from).
		Fails("outside", "another NetworkPolicy").
		Fails("neighbour", "another sample").
		Fails("cluster-tokens", "/serviceaccount/token").
		Has("host", audit.Passed, "")
}

func TestVerifyCannotVouchForANodeWithoutACanary(t *testing.T) {
	s := parallelTestbed(t, tier.Lab)
	s.enforceRestricted()
	verifytest.Run(t, s.newRun(), loadCompose(t, restrictedService)).
		Is(audit.Inconclusive, "T0.H2.N0").
		Has("host", audit.Inconclusive, "permits hostNetwork").
		Has("outside", audit.Passed, "")
}
