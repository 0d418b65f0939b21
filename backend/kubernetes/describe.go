package kubernetes

import (
	"context"
	"encoding/json"
	"path"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"

	"paddock/internal/backendkit/container"
	"paddock/internal/backendkit/verifiable"
	"paddock/spec"
)

// Describe implements verifiable.Sandbox. It goes by each pod as the cluster has it, which a webhook may have changed.
func (s *sandbox) Describe(ctx context.Context) (verifiable.Description, error) {
	d := verifiable.Description{Versions: map[string]string{}, Boxes: map[string]verifiable.BoxDescription{}}
	var version struct{ GitVersion string }
	s.run.tryGet(ctx, &version, "/version")
	d.Versions["kubernetes"] = version.GitVersion

	seenNodes := map[string]bool{}
	for name, b := range s.boxes {
		state := new(core.Pod) // the watch keeps only a part of each pod
		if err := s.run.get(ctx, b.object, state); err != nil {
			return d, err
		}
		if node := state.Spec.NodeName; !seenNodes[node] {
			seenNodes[node] = true
			s.run.addNodeVersions(ctx, d.Versions, node)
		}
		main := findContainer(state, b.container)
		gVisor := container.IsGVisor(b.runtimeClass())
		d.Boxes[name] = verifiable.BoxDescription{
			GVisor:     gVisor,
			Limits:     limitsOf(main),
			LimitsFrom: "the cluster's record of the pod",
			Private:    privateMounts(state, main, gVisor),
		}
	}
	return d, ctx.Err()
}

// addNodeVersions adds empty versions if the node cannot be read, since Paddock's Role does not cover nodes.
func (c *cluster) addNodeVersions(ctx context.Context, versions map[string]string, name string) {
	var node core.Node
	c.tryGet(ctx, &node, "/api/v1/nodes", name)
	info := node.Status.NodeInfo
	versions["kubelet on "+name] = info.KubeletVersion
	versions["runtime on "+name] = info.ContainerRuntimeVersion
	versions["kernel on "+name] = info.KernelVersion
}

// tryGet asks for a path of the API once, and leaves into as it is on failure.
func (c *cluster) tryGet(ctx context.Context, into any, segments ...string) {
	ctx, cancel := context.WithTimeout(withoutLogging(ctx), requestTimeout)
	defer cancel()
	if text, err := c.client.Get().AbsPath(segments...).DoRaw(ctx); err == nil {
		_ = json.Unmarshal(text, into)
	}
}

// findContainer returns an empty container if the pod has none of that name.
func findContainer(p *core.Pod, name string) core.Container {
	for _, c := range p.Spec.Containers {
		if c.Name == name {
			return c
		}
	}
	return core.Container{}
}

func limitsOf(c core.Container) *spec.Limits {
	limits := c.Resources.Limits
	return &spec.Limits{
		Memory: limits.Memory().Value(),
		CPUs:   limits.Cpu().AsApproximateFloat64(),
		Disk:   limits.StorageEphemeral().Value(),
	}
}

// privateMounts returns the Private function of a verifiable.BoxDescription.
func privateMounts(p *core.Pod, main core.Container, gVisor bool) func(target, root string) bool {
	runtimeFiles := []string{"/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/run/.containerenv", main.TerminationMessagePath}
	return func(target, root string) bool {
		for _, m := range main.VolumeMounts {
			mountPath := path.Clean(m.MountPath)
			below := strings.HasPrefix(target, mountPath+"/") && mountPath != "/dev"
			if below || container.MountedAt(mountPath, target) {
				return !slices.ContainsFunc(p.Spec.Volumes, func(v core.Volume) bool { return v.Name == m.Name && v.HostPath != nil })
			}
		}
		// Other mounts are the runtime's. It keeps an image's volumes in a directory named volumes, which gVisor does not show.
		return gVisor || strings.Contains(root, "/volumes/") || slices.Contains(runtimeFiles, target)
	}
}
