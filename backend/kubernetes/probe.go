package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/backendkit/verifiable"
)

// findCanary returns the address of the cluster's DNS, once a pod under no
// restriction has reached it. That a box cannot then shows that a policy is why.
func (s *sandbox) findCanary(ctx context.Context) (string, error) {
	// Once for each place, so that a wait for one kind of node holds up no other.
	place, _ := json.Marshal(s.helperPod("", "", core.Container{}).manifest.(*core.Pod).Spec)
	return s.run.canary.Get(ctx, string(place), func() (string, error) {
		control := s.scratch("control")
		// Its removal is off the first sample's path.
		defer func() { s.run.workers.Go(func() { _ = control.Remove(s.run.life) }) }()
		b := control.helperPod("pod", "the pod that checks the cluster's network", s.run.holder("true"))
		policy := control.policy("pod")
		policy.Spec.Egress = anywhere
		if err := control.assemble(ctx, []*object{control.policyObject(policy, "")}, []*blueprint{b}); err != nil {
			return "", err
		}
		open, err := control.probe(ctx, b.pod, "dns")
		if err == nil && len(open) == 0 {
			err = errors.New("no pod can reach the cluster's DNS over TCP, so Paddock cannot show that NetworkPolicy is enforced; repair the DNS, or admit this namespace to it")
		}
		return strings.Join(open, ""), err
	})
}

// probe delivers the guest, and returns the targets that the pod can reach. The guest adds the API server.
func (s *sandbox) probe(ctx context.Context, p *pod, canary string) (open []string, err error) {
	if err := s.awaitContainer(ctx, p, helperName); err != nil {
		return nil, err
	}
	err = p.await(ctx, func(state *core.Pod, gone, _ bool) (bool, error) { return state.Status.PodIP != "", lost(state, gone) })
	if err != nil {
		return nil, err
	}
	state, _, _ := p.latest()
	const kubelet = "10250"
	answer, err := p.deliver(ctx, "guest", container.GuestPath, "probe", s.run.probeTime.String(), canary, net.JoinHostPort(state.Status.HostIP, kubelet))
	if fields := strings.Fields(answer); err == nil && len(fields) > 0 && fields[0] == "open" {
		return fields[1:], nil
	}
	return nil, fmt.Errorf("probing its network: %w", cmp.Or(err, errors.New("there was no verdict")))
}

// seal delivers the guest, and returns once the pod's policy is known to be in force.
func (s *sandbox) seal(ctx context.Context, p *pod, canary string) error {
	open, err := s.probe(ctx, p, canary)
	switch {
	case err != nil || len(open) == 0:
		return err
	case slices.Contains(open, canary):
		return &verifiable.BreachError{Probe: "outside", Detail: fmt.Sprintf("after %s its pod can still reach the cluster's DNS, so N1 and N2 would not hold; use a network plugin that enforces NetworkPolicy, "+
			"and a namespace where no other policy lets every pod out", s.run.probeTime)}
	case !s.run.AllowNode:
		return &verifiable.BreachError{Probe: "host", Detail: fmt.Sprintf("its pod can reach its node or the API server (%s), which this cluster's NetworkPolicy does not cover, so N1 and N2 would not hold; "+
			"have the nodes drop new connections from pods, or waive that with PADDOCK_K8S_ALLOW_NODE=true", strings.Join(open, ", "))}
	}
	s.notify(backend.Notice{Kind: backend.Warning, Text: "boxes can reach their node or the API server, which the operator has waived with PADDOCK_K8S_ALLOW_NODE"})
	return nil
}
