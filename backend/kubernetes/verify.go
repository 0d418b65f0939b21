package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"
	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"

	"paddock/internal/backendkit/container"
	"paddock/internal/backendkit/verifiable"
)

var _ verifiable.Sandbox = (*sandbox)(nil)

// Stage implements verifiable.Sandbox. It creates pods of the helper image: a control that
// may reach anything, a canary that anything may reach, and one on the network of each box's node.
func (s *sandbox) Stage(ctx context.Context) (verifiable.Stage, error) {
	control := s.newVerifierPod("control")
	control.policy.Spec.Egress = allowAllEgress
	helper := &control.blueprint.podSpec().Containers[0]
	helper.SecurityContext.Capabilities.Add = []core.Capability{verifiable.ControlCapability}
	helper.Resources.Limits = cpuAndMemory("930m", "123Mi") // odd amounts, so that they differ from a box's

	canary := s.newVerifierPod("canary")
	canary.policy.Spec.Ingress = []networking.NetworkPolicyIngressRule{{}}

	pods := []*verifierPod{control, canary}
	byNode := map[string]*verifierPod{}
	for _, b := range s.boxes {
		if node := b.pod.lastState().Spec.NodeName; byNode[node] == nil {
			byNode[node] = s.newVerifierPod(fmt.Sprint("node-", len(byNode)))
			byNode[node].useNodeNetwork(node, b.podSpec().Tolerations)
			pods = append(pods, byNode[node])
		}
	}

	var controlState core.Pod
	err := inParallel(pods, func(v *verifierPod) error { return v.start(ctx) })
	if err == nil {
		err = s.run.get(ctx, control.blueprint.object, &controlState)
	}
	if err != nil {
		for _, v := range pods {
			err = v.sandbox.cleanUp(ctx, err)
		}
		return verifiable.Stage{}, err
	}

	stage := verifiable.Stage{
		Runners: map[string]verifiable.GuestRunner{},
		Control: control.place,
		Limits:  limitsOf(findContainer(&controlState, helperName)),
		Outside: verifiable.Site{What: "a pod that admits everybody", Place: canary.place, Caller: control.place},
		Hosts:   map[string]verifiable.Site{},
		Close: func(ctx context.Context) error {
			return inParallel(pods, func(v *verifierPod) error { return v.sandbox.Remove(ctx) })
		},
	}
	for _, v := range pods {
		if v.refusal == nil {
			stage.Runners[v.place] = v.runGuest
		}
	}
	for name, b := range s.boxes {
		node := b.pod.lastState().Spec.NodeName
		stage.Hosts[name] = byNode[node].nodeSite(node)
	}
	return stage, nil
}

// inParallel calls do for every pod, waits for all of the calls, and returns the first error.
func inParallel(pods []*verifierPod, do func(*verifierPod) error) error {
	var group errgroup.Group
	for _, v := range pods {
		group.Go(func() error { return do(v) })
	}
	return group.Wait()
}

// A verifierPod is a pod outside the sandbox, in which a verification runs a canary or a control.
type verifierPod struct {
	// place is the pod's name in a verifiable.Stage.
	place     string
	sandbox   *sandbox
	blueprint *blueprint
	policy    *networking.NetworkPolicy
	// refusal is set if the cluster would not put the pod on its node's network.
	refusal error
}

// newVerifierPod returns a pod that is closed both ways, and not yet created.
func (s *sandbox) newVerifierPod(place string) *verifierPod {
	temporary := s.temporary("verify-" + place)
	return &verifierPod{
		place:     place,
		sandbox:   temporary,
		blueprint: temporary.helperPod("pod", "a pod that verifies the sandbox", s.run.waitingHelper("true")),
		policy:    temporary.closedPolicy("pod"),
	}
}

func (v *verifierPod) useNodeNetwork(node string, tolerations []core.Toleration) {
	p := v.blueprint.podSpec()
	p.HostNetwork = true
	p.NodeName = node
	p.RuntimeClassName = nil
	p.NodeSelector = nil
	p.Affinity = nil
	p.Tolerations = tolerations
}

func (v *verifierPod) start(ctx context.Context) error {
	err := v.sandbox.createAll(ctx, []*object{v.sandbox.policyObject(v.policy, "")}, []*blueprint{v.blueprint})
	if isSpecError(err) && v.blueprint.podSpec().HostNetwork {
		v.refusal = err
		return nil
	}
	if err != nil {
		return err
	}
	return v.sandbox.installGuest(ctx, v.blueprint.pod)
}

// nodeSite describes the node on whose network the pod is.
func (v *verifierPod) nodeSite(node string) verifiable.Site {
	what := "its node (" + node + ")"
	if v.refusal != nil {
		missing := fmt.Sprintf("a canary there needs a namespace that permits hostNetwork (%v)", v.refusal)
		return verifiable.Site{What: what, Missing: missing}
	}
	// A node may be closed to every pod, so the control is a call from the node itself.
	return verifiable.Site{What: what, Place: v.place, Caller: v.place}
}

// runGuest is a verifiable.Post.
func (v *verifierPod) runGuest(ctx context.Context, output io.Writer, args ...string) error {
	conn, err := v.blueprint.pod.exec(ctx, helperName, append([]string{container.GuestPath}, args...)...)
	if err != nil {
		return err
	}
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()
	if _, err := io.Copy(output, conn); err != nil {
		return err
	}
	if err := conn.explain(io.EOF); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}
