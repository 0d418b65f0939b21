package kubernetes

import (
	"context"
	"fmt"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"paddock/internal/gateway/control"
	"paddock/spec"
)

var (
	bothWays = []networking.PolicyType{networking.PolicyTypeIngress, networking.PolicyTypeEgress}
	anywhere = []networking.NetworkPolicyEgressRule{{}}
)

func (c *cluster) policies() string { return c.collection("networking.k8s.io/v1", "networkpolicies") }

// guard makes sure of the namespace's standing policy, which closes every pod of
// ours and is never removed. The cluster collects a dead run's objects in any
// order, and a pod that outlasts its own policy must not be open meanwhile.
func (c *cluster) guard(ctx context.Context) error {
	want := &networking.NetworkPolicy{
		ObjectMeta: meta.ObjectMeta{Name: "paddock-default-deny"},
		Spec:       networking.NetworkPolicySpec{PodSelector: meta.LabelSelector{MatchLabels: map[string]string{guardedLabel: "true"}}, PolicyTypes: bothWays},
	}
	o := &object{manifest: want, collection: c.policies()}
	var have networking.NetworkPolicy
	err := c.get(ctx, o, &have)
	if apierrors.IsNotFound(err) {
		_, err = c.create(ctx, o)
	} else if err == nil && !equality.Semantic.DeepEqual(have.Spec, want.Spec) {
		err = fmt.Errorf("%s in %s has been changed; delete it, and Paddock will make it again", o, c)
	}
	return err
}

func (s *sandbox) selector(pod string) *meta.LabelSelector {
	return &meta.LabelSelector{MatchLabels: map[string]string{sandboxLabel: s.id, podLabel: pod}}
}

// policy returns one that closes a pod both ways.
func (s *sandbox) policy(pod string) *networking.NetworkPolicy {
	return &networking.NetworkPolicy{ObjectMeta: s.metadata(pod), Spec: networking.NetworkPolicySpec{PodSelector: *s.selector(pod), PolicyTypes: bothWays}}
}

func (s *sandbox) policyObject(policy *networking.NetworkPolicy, key string) *object {
	return &object{policy, s.run.policies(), key}
}

// neighbours returns the other boxes on b's networks.
func neighbours(s *spec.Spec, b *spec.Box) (found []*spec.Box) {
	for i := range s.Boxes {
		if other := &s.Boxes[i]; other != b && slices.ContainsFunc(other.Networks, func(theirs spec.Attachment) bool {
			return slices.ContainsFunc(b.Networks, func(ours spec.Attachment) bool { return ours.Network == theirs.Network })
		}) {
			found = append(found, other)
		}
	}
	return found
}

func port(protocol string, number uint16) networking.NetworkPolicyPort {
	return networking.NetworkPolicyPort{Protocol: new(core.Protocol(strings.ToUpper(protocol))), Port: new(intstr.FromInt32(int32(number)))}
}

// boxPolicy admits a box's neighbours and its gateway. Each gets a rule, since a rule without peers would admit everybody.
func (s *sandbox) boxPolicy(b *spec.Box) *object {
	policy := s.policy(s.short(b))
	var ports []networking.NetworkPolicyPort
	for _, p := range s.spec.Cluster.Pods[b.Name].Ingress {
		ports = append(ports, port(p.Protocol, p.Number))
	}
	for _, other := range neighbours(s.spec, b) {
		peer := []networking.NetworkPolicyPeer{{PodSelector: s.selector(s.short(other))}}
		policy.Spec.Ingress = append(policy.Spec.Ingress, networking.NetworkPolicyIngressRule{From: peer, Ports: ports})
		policy.Spec.Egress = append(policy.Spec.Egress, networking.NetworkPolicyEgressRule{To: peer})
	}
	if s.spec.Exit(b) != nil {
		policy.Spec.Egress = append(policy.Spec.Egress, networking.NetworkPolicyEgressRule{
			To: []networking.NetworkPolicyPeer{{PodSelector: s.selector(gatewayName)}}, Ports: []networking.NetworkPolicyPort{port("tcp", control.Port)},
		})
	}
	return s.policyObject(policy, "services."+b.Name)
}

// gatewayPolicy lets the gateway out. It judges addresses itself, and other samples' pods admit no stranger.
func (s *sandbox) gatewayPolicy() *object {
	policy := s.policy(gatewayName)
	policy.Spec.Egress = anywhere
	policy.Spec.Ingress = []networking.NetworkPolicyIngressRule{{
		From:  []networking.NetworkPolicyPeer{{PodSelector: &meta.LabelSelector{MatchLabels: map[string]string{sandboxLabel: s.id}}}},
		Ports: []networking.NetworkPolicyPort{port("tcp", control.Port)},
	}}
	return s.policyObject(policy, "x-paddock.allow")
}
