package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"paddock/internal/backendkit/container"
	"paddock/internal/backendkit/verifiable"
	"paddock/spec"
)

var _ verifiable.Sandbox = (*sandbox)(nil)

// Describe implements witness.Sandbox.
func (s *sandbox) Describe(ctx context.Context) (verifiable.Description, error) {
	d := verifiable.Description{Versions: map[string]string{}, Boxes: map[string]verifiable.BoxDescription{}}
	// Paddock's Role does not cover nodes, so a refusal only leaves their versions out.
	look := func(into any, path ...string) {
		ctx, cancel := context.WithTimeout(quiet(ctx), requestTime)
		defer cancel()
		if text, err := s.run.client.Get().AbsPath(path...).DoRaw(ctx); err == nil {
			_ = json.Unmarshal(text, into)
		}
	}
	var about struct{ GitVersion string }
	look(&about, "/version")
	d.Versions["kubernetes"] = about.GitVersion
	nodes := map[string]bool{}
	for name, b := range s.boxes {
		state := new(core.Pod) // the watch keeps only a part
		if err := s.run.get(ctx, b.object, state); err != nil {
			return d, err
		}
		if on := state.Spec.NodeName; !nodes[on] {
			var node core.Node
			look(&node, "/api/v1/nodes", on)
			info := node.Status.NodeInfo
			nodes[on], d.Versions["kubelet on "+on], d.Versions["runtime on "+on], d.Versions["kernel on "+on] = true, info.KubeletVersion, info.ContainerRuntimeVersion, info.KernelVersion
		}
		class := *cmp.Or(b.manifest.(*core.Pod).Spec.RuntimeClassName, new(string))
		d.Boxes[name] = describePod(state, b.container, container.IsGVisor(class))
	}
	return d, ctx.Err()
}

// describePod goes by the pod as the cluster has it, which a webhook may have changed.
func describePod(state *core.Pod, name string, gVisor bool) verifiable.BoxDescription {
	var main core.Container
	if i := slices.IndexFunc(state.Spec.Containers, func(c core.Container) bool { return c.Name == name }); i >= 0 {
		main = state.Spec.Containers[i]
	}
	limits := main.Resources.Limits
	return verifiable.BoxDescription{
		GVisor: gVisor, LimitsFrom: "the cluster's record of the pod",
		Limits: &spec.Limits{Memory: limits.Memory().Value(), CPUs: limits.Cpu().AsApproximateFloat64(), Disk: limits.StorageEphemeral().Value()},
		Private: func(target, root string) bool {
			for _, m := range main.VolumeMounts {
				if at := path.Clean(m.MountPath); container.MountedAt(at, target) || strings.HasPrefix(target, at+"/") && at != "/dev" {
					return !slices.ContainsFunc(state.Spec.Volumes, func(v core.Volume) bool { return v.Name == m.Name && v.HostPath != nil })
				}
			}
			// The rest is the runtime's. It keeps an image's volumes in a folder of that name, which gVisor does not show.
			return gVisor || strings.Contains(root, "/volumes/") ||
				slices.Contains([]string{"/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/run/.containerenv", main.TerminationMessagePath}, target)
		},
	}
}

// Stage implements witness.Sandbox. It makes pods of the helper image: one that
// may get out, one that admits everybody, and one on the network of each box's node.
func (s *sandbox) Stage(ctx context.Context) (_ verifiable.Stage, err error) {
	stage := verifiable.Stage{
		Posts: map[string]verifiable.Post{}, Hosts: map[string]verifiable.Site{}, Control: "control",
		Outside: verifiable.Site{What: "a pod that admits everybody", Place: "canary", Caller: "control"},
	}
	places := map[string]func(*core.Pod, *networking.NetworkPolicySpec){
		"control": func(p *core.Pod, policy *networking.NetworkPolicySpec) {
			c := &p.Spec.Containers[0]
			policy.Egress, c.SecurityContext.Capabilities.Add = anywhere, []core.Capability{verifiable.ControlCapability}
			// Odd ones, so that they differ from a box's.
			c.Resources.Limits = core.ResourceList{core.ResourceCPU: resource.MustParse("930m"), core.ResourceMemory: resource.MustParse("123Mi")}
		},
		"canary": func(_ *core.Pod, policy *networking.NetworkPolicySpec) {
			policy.Ingress = []networking.NetworkPolicyIngressRule{{}}
		},
	}
	nodes := map[string]string{}
	for name, b := range s.boxes {
		state, _, _ := b.pod.latest()
		node := state.Spec.NodeName
		place := cmp.Or(nodes[node], fmt.Sprint("node-", len(nodes)))
		// A node may be closed to every pod, so the control is a call from the node itself.
		nodes[node], stage.Hosts[name] = place, verifiable.Site{What: "its node (" + node + ")", Place: place, Caller: place}
		places[place] = func(p *core.Pod, _ *networking.NetworkPolicySpec) {
			p.Spec.HostNetwork, p.Spec.NodeName, p.Spec.RuntimeClassName = true, node, nil
			p.Spec.NodeSelector, p.Spec.Affinity, p.Spec.Tolerations = nil, nil, b.manifest.(*core.Pod).Spec.Tolerations
		}
	}

	var group errgroup.Group
	scratches, pods, refusals := map[string]*sandbox{}, map[string]*blueprint{}, map[string]*error{}
	for place, shape := range places {
		scratch, refusal := s.scratch("verify-"+place), new(error)
		b, policy := scratch.helperPod("pod", "a pod that verifies the sandbox", s.run.holder("true")), scratch.policy("pod")
		shape(b.manifest.(*core.Pod), &policy.Spec)
		scratches[place], pods[place], refusals[place] = scratch, b, refusal
		group.Go(func() error {
			err := scratch.assemble(ctx, []*object{scratch.policyObject(policy, "")}, []*blueprint{b})
			if _, refused := errors.AsType[*spec.Error](err); refused && b.manifest.(*core.Pod).Spec.HostNetwork {
				*refusal = err
				return nil
			} else if err != nil {
				return err
			}
			return scratch.equip(ctx, b.pod)
		})
	}
	stage.Close = func(ctx context.Context) error {
		var group errgroup.Group
		for _, scratch := range scratches {
			group.Go(func() error { return scratch.Remove(ctx) })
		}
		return group.Wait()
	}
	var control core.Pod
	if err = group.Wait(); err == nil {
		err = s.run.get(ctx, pods[stage.Control].object, &control)
	}
	if stage.Limits = describePod(&control, helperName, false).Limits; err != nil {
		for _, scratch := range scratches {
			err = scratch.abandon(ctx, err)
		}
		return verifiable.Stage{}, err
	}
	for place, b := range pods {
		if *refusals[place] == nil {
			stage.Posts[place] = b.pod.post
		}
	}
	for name, site := range stage.Hosts {
		if err := *refusals[site.Place]; err != nil {
			stage.Hosts[name] = verifiable.Site{What: site.What, Missing: fmt.Sprintf("a canary there needs a namespace that permits hostNetwork (%v)", err)}
		}
	}
	return stage, nil
}

// post is a witness.Post in a pod's helper.
func (p *pod) post(ctx context.Context, output io.Writer, args ...string) error {
	conn, err := p.exec(ctx, helperName, append([]string{container.GuestPath}, args...)...)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err = io.Copy(output, conn); err == nil {
		if failure := conn.explain(io.EOF); !errors.Is(failure, io.EOF) {
			return failure
		}
	}
	return err
}
