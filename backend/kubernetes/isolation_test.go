package kubernetes

import (
	"os"
	"strings"
	"testing"
	"time"

	"paddock"
	"paddock/spec"
)

// leaky is a service whose first act is to look a name up outside, which the lab would log.
func leaky(t *testing.T, name string) *spec.Spec {
	return composed(t, `services: {default: {image: IMAGE, command: "bash -c 'dig +time=1 +tries=1 @10.96.0.10 `+name+`.test; touch /tried; exec sleep infinity'"}}`)
}

func leaked(t *testing.T, name string) bool {
	log, err := os.ReadFile(os.Getenv("PADDOCK_LAB_DNS_LOG"))
	must(t, err)
	return strings.Contains(string(log), name+".test")
}

func impatient(s *settings) { s.probeTime = 3 * time.Second }

// This and the next change the whole cluster, so they run alone.
func TestAClusterThatIgnoresPolicyIsRefused(t *testing.T) {
	s := newSite(t)
	run := s.run(impatient)
	order(t, "ignore-policies")
	_, err := s.try(run, leaky(t, s.namespace))
	left := s.owned(sandboxLabel)
	order(t, "enforce-policies")
	contains(t, as[*paddock.FaultError](t, err), "enforces NetworkPolicy")
	want(t, "left", left, "")

	b := s.open(s.run(), leaky(t, s.namespace))
	s.sh(b.Default(), "until [ -e /tried ]; do sleep 0.1; done")
	want(t, "a first act got out", leaked(t, s.namespace), false)
	s.unseal(t, b.ID())
	eventually(t, "the control", func() bool {
		s.sh(b.Default(), "dig +time=1 +tries=1 @10.96.0.10 "+s.namespace+".test")
		return leaked(t, s.namespace)
	})
}

func TestAnOpenNodeIsRefusedUnlessWaived(t *testing.T) {
	s := newSite(t)
	closed := s.open(s.run(), spec.ForImage(labImage)).Default()
	want(t, "the API server", s.reaches(closed, "10.96.0.1", 443), false)
	nodeRule(t, "PODS-TO-NODE -j RETURN")
	_, err := s.try(s.run(), spec.ForImage(labImage))
	contains(t, err, "10.96.0.1:443", "198.51.100.2:10250", "PADDOCK_K8S_ALLOW_NODE")
	s.options.AllowNode = true
	want(t, "once waived", s.reaches(s.open(s.run(), spec.ForImage(labImage)).Default(), "10.96.0.1", 443), true)
	s.hears("waived")
}

func TestAPolicyThatOpensEveryPodIsNoticed(t *testing.T) {
	s := parallelSite(t)
	s.apply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: dns}, spec: {podSelector: {}, policyTypes: [Egress], egress: [{ports: [{port: 53}]}]}}`)
	_, err := s.try(s.run(impatient), spec.ForImage(labImage))
	contains(t, err, "no other policy lets every pod out")
}

func TestSafeByDefault(t *testing.T) {
	s := parallelSite(t)
	s.options.RuntimeClass = ""
	s.kubectl("", "create", "service", "clusterip", "neighbour", "--tcp=80")
	run := s.run()
	sandbox := s.open(run, composed(t, "services: {default: *box}"))
	b := sandbox.Default()
	want(t, "profile", sandbox.Info().Profile, "T0.H2.N2")
	s.hears("no network leads to the internet")
	const look = "uname -r | grep -o gvisor; ls /run/secrets/kubernetes.io/serviceaccount/token 2>/dev/null; env | grep -o ^NEIGHBOUR_SERVICE_HOST; getent hosts neighbour." + "$NS.svc.cluster.local"
	want(t, "what it sees", s.sh(b, "NS="+s.namespace+"; "+look), "gvisor")
	want(t, "the control", s.sh(s.open(run, valued(t, "services: {default: {image: IMAGE, runtimeClassName: runc}}\nautomountServiceAccountToken: true")).Default(), look),
		"/run/secrets/kubernetes.io/serviceaccount/token")

	// A dead run's policies may go before its pods.
	s.kubectl("", "delete", "networkpolicies", "-l", sandboxLabel+"="+sandbox.ID())
	outside := os.Getenv("PADDOCK_LAB_OUTSIDE")
	time.Sleep(2 * time.Second)
	want(t, "without its own policy", s.reaches(b, outside, 80), false)
	s.kubectl("", "delete", "networkpolicy", "paddock-default-deny")
	eventually(t, "the control", func() bool { return s.reaches(b, outside, 80) })
}

func TestTheRestrictedStandardIsEnoughWithoutAnAllowlist(t *testing.T) {
	s := parallelSite(t)
	s.kubectl("", "label", "namespace", s.namespace, "pod-security.kubernetes.io/enforce=restricted")
	const file = `services: {default: {<<: *box, user: "1000", cap_drop: [ALL], security_opt: [no-new-privileges]}}`
	run := s.run()
	want(t, "user", s.sh(s.open(run, composed(t, file)).Default(), "id -u"), "1000")
	_, err := s.try(run, composed(t, file+"\nx-paddock: {allow: [allowed.test]}"))
	contains(t, as[*spec.Error](t, err), "NET_ADMIN for a container of Paddock's own")
}

func TestTheGatewayKeepsBoxesFromTheCluster(t *testing.T) {
	s := parallelSite(t)
	sandbox := s.open(s.run(), composed(t, "services: {default: {<<: *box, cap_add: [NET_ADMIN]}}\nx-paddock: {allow: ['*:*']}"))
	b, outside := sandbox.Default(), os.Getenv("PADDOCK_LAB_OUTSIDE")
	want(t, "the control", s.reaches(b, outside, 80), true)
	s.sh(b, "ip route del 198.51.100.2")
	for host, port := range map[string]int{"198.51.100.2": 6443, "10.96.0.1": 443, "kubernetes.default.svc.cluster.local": 443} {
		want(t, host, s.reaches(b, host, port), false)
	}
	network, err := sandbox.Network(t.Context(), 0)
	must(t, err)
	contains(t, network.Denials, "198.51.100.2 belongs to", "10.96.0.1 is a private address")

	// Root can break its own link, which opens nothing and is no fault.
	s.sh(b, "ip link del paddock0")
	want(t, "without the link", s.reaches(b, outside, 80), false)
	want(t, "afterwards", s.sh(b, "sleep 6; echo alive"), "alive")
}
