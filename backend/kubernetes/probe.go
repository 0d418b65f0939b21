package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/backendkit/verifiable"
)

const kubeletPort = "10250"

// findCanary returns the address of the cluster's DNS, once an unrestricted control pod
// has reached it. If a box then cannot reach it, the box's policy must be the cause.
func (s *sandbox) findCanary(ctx context.Context) (string, error) {
	// There is one control for each placement, so that a wait for one kind of node holds up no other.
	placement, _ := json.Marshal(s.helperPod("", "", core.Container{}).podSpec())
	return s.run.canaries.Get(ctx, string(placement), func() (string, error) { return s.runControlPod(ctx) })
}

func (s *sandbox) runControlPod(ctx context.Context) (canary string, err error) {
	control := s.temporary("control")
	// The removal runs in the background, so that the first sample does not wait for it.
	defer s.run.workers.Go(func() { _ = control.Remove(s.run.background) })

	b := control.helperPod("pod", "the pod that checks the cluster's network", s.run.waitingHelper("true"))
	policy := control.closedPolicy("pod")
	policy.Spec.Egress = allowAllEgress
	if err := control.createAll(ctx, []*object{control.policyObject(policy, "")}, []*blueprint{b}); err != nil {
		return "", err
	}
	reached, err := control.probe(ctx, b.pod, "dns", s.run.controlTimeout)
	if err != nil {
		return "", err
	}
	if len(reached) == 0 {
		return "", errors.New("no pod can reach the cluster's DNS over TCP, so Paddock cannot show that NetworkPolicy is enforced; " +
			"repair the DNS, or admit this namespace to it")
	}
	return strings.Join(reached, ""), nil
}

// probe delivers the guest, and returns those that the pod can reach of the canary, its
// node's kubelet and the API server. The guest finds the API server's address itself.
func (s *sandbox) probe(ctx context.Context, p *pod, canary string, timeout time.Duration) (reached []string, err error) {
	if err := s.awaitContainer(ctx, p, helperName); err != nil {
		return nil, err
	}
	hasAddress := func(state *core.Pod, gone, _ bool) (bool, error) { return state.Status.PodIP != "", lost(state, gone) }
	if err := p.await(ctx, hasAddress); err != nil {
		return nil, err
	}
	kubelet := net.JoinHostPort(p.lastState().Status.HostIP, kubeletPort)
	answer, err := p.deliver(ctx, "guest", container.GuestPath, "probe", timeout.String(), canary, kubelet)
	if err != nil {
		return nil, fmt.Errorf("probing its network: %w", err)
	}
	fields := strings.Fields(answer)
	if len(fields) == 0 || fields[0] != "open" {
		return nil, errors.New("probing its network: there was no verdict")
	}
	return fields[1:], nil
}

// awaitIsolation delivers the guest, and returns once the pod's policy is known to be in force.
func (s *sandbox) awaitIsolation(ctx context.Context, p *pod, canary string) error {
	reached, err := s.probe(ctx, p, canary, s.run.policyTimeout)
	switch {
	case err != nil || len(reached) == 0:
		return err
	case slices.Contains(reached, canary):
		return &verifiable.BreachError{Probe: "outside", Detail: fmt.Sprintf(
			"after %s its pod can still reach the cluster's DNS, so N1 and N2 would not hold; "+
				"use a network plugin that enforces NetworkPolicy, and a namespace where no other policy lets every pod out",
			s.run.policyTimeout)}
	case !s.run.AllowNode:
		return &verifiable.BreachError{Probe: "host", Detail: fmt.Sprintf(
			"its pod can reach its node or the API server (%s), which this cluster's NetworkPolicy does not cover, "+
				"so N1 and N2 would not hold; "+
				"have the nodes drop new connections from pods, or waive that with PADDOCK_K8S_ALLOW_NODE=true",
			strings.Join(reached, ", "))}
	}
	s.notify(backend.Notice{
		Kind: backend.Warning,
		Text: "boxes can reach their node or the API server, which the operator has waived with PADDOCK_K8S_ALLOW_NODE",
	})
	return nil
}
