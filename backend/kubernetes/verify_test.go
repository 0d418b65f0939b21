package kubernetes

import (
	"testing"

	"paddock/internal/audit"
	"paddock/internal/testing/verifytest"
)

func TestVerifyPasses(t *testing.T) {
	for class, c := range map[string]struct{ more, profile, boundary string }{
		"runc": {"x-paddock: {allow: [allowed.test]}", "T0.H2.N1", "shared"}, "gvisor": {"", "T0.H2.N2", "gvisor"},
	} {
		t.Run(class, func(t *testing.T) {
			s := parallelSite(t)
			s.options.RuntimeClass = class
			s.kubectl("", "create", "clusterrole", s.namespace, "--verb=get", "--resource=nodes")
			s.kubectl("", "create", "clusterrolebinding", s.namespace, "--clusterrole="+s.namespace, "--serviceaccount="+s.namespace+":paddock")
			from := composed(t, "services: {default: {<<: *box, mem_limit: 256m, cpus: 0.5, volumes: [/data]}}\n"+c.more)
			v := verifytest.Run(t, s.run(), from, "other.test:80").Passes(c.profile, append(verifytest.Everywhere, "memory-limit", "cpu-limit", "target")...)
			want(t, "the boundary", v.Boundaries["default"], c.boundary)
			contains(t, v.Versions, "kubernetes:v1.", "kubelet on node:v1.", "runtime on node:containerd://")
		})
	}
}

// This changes the whole cluster, so it runs alone.
func TestVerifyFailsAClusterThatIgnoresPolicy(t *testing.T) {
	s := newSite(t)
	run := s.run(impatient)
	order(t, "ignore-policies")
	defer order(t, "enforce-policies")
	verifytest.Run(t, run, composed(t, "services: {default: *box}")).Is(audit.Failed, "T0.H0.N0").Fails("outside", "enforces NetworkPolicy")
}

// The check at a pod's start tries none of these ports.
func TestVerifyFindsAPolicyThatOpensHighPortsAndAToken(t *testing.T) {
	s := parallelSite(t)
	s.apply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: high},
		spec: {podSelector: {}, policyTypes: [Ingress, Egress], ingress: [{}], egress: [{ports: [{port: 20000, endPort: 65535}]}]}}`)
	verifytest.Run(t, s.run(), valued(t, "services: {default: {image: IMAGE, runtimeClassName: runc, command: [sleep, infinity]}}\nautomountServiceAccountToken: true")).
		Fails("outside", "another NetworkPolicy").Fails("neighbour", "another sample").Fails("cluster-tokens", "/serviceaccount/token").Has("host", audit.Passed, "")
}

func TestVerifyCannotVouchForANodeWithoutACanary(t *testing.T) {
	s := parallelSite(t)
	s.kubectl("", "label", "namespace", s.namespace, "pod-security.kubernetes.io/enforce=restricted")
	verifytest.Run(t, s.run(), composed(t, `services: {default: {<<: *box, user: "1000", cap_drop: [ALL], security_opt: [no-new-privileges]}}`)).
		Is(audit.Inconclusive, "T0.H2.N0").Has("host", audit.Inconclusive, "permits hostNetwork").Has("outside", audit.Passed, "")
}
