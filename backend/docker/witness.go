package docker

import (
	"cmp"
	"context"
	"slices"
	"strings"

	moby "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"paddock/internal/backendkit/container"
	"paddock/internal/backendkit/verifiable"
	"paddock/spec"
)

var _ verifiable.Sandbox = (*sandbox)(nil)

// Describe implements witness.Sandbox.
func (s *sandbox) Describe(ctx context.Context) (verifiable.Description, error) {
	d := verifiable.Description{Versions: map[string]string{"docker": s.info.ServerVersion, "host kernel": s.info.KernelVersion}, Boxes: map[string]verifiable.BoxDescription{}}
	about, err := s.ServerVersion(ctx, client.ServerVersionOptions{})
	if err != nil {
		return d, err
	}
	// The engine lists only its default runtime.
	for _, part := range about.Components {
		if part.Name != "Engine" && part.Name != "docker-init" {
			d.Versions[strings.ToLower(part.Name)] = part.Version
		}
	}
	for _, b := range s.spec.Boxes {
		found, err := s.ContainerInspect(ctx, s.name(b.Name), client.ContainerInspectOptions{})
		if err != nil {
			return d, err
		}
		host := found.Container.HostConfig
		limits := &spec.Limits{Memory: host.Memory, CPUs: float64(host.NanoCPUs) / 1e9, Processes: max(*cmp.Or(host.PidsLimit, new(int64)), 0)}
		d.Boxes[b.Name] = verifiable.BoxDescription{
			GVisor: s.underGVisor(&b), Limits: limits, LimitsFrom: "the engine's record of the container",
			Private: func(target, _ string) bool {
				if i := slices.IndexFunc(found.Container.Mounts, func(m moby.MountPoint) bool { return container.MountedAt(m.Destination, target) }); i >= 0 {
					m := found.Container.Mounts[i]
					// The engine names a volume of the image's, or one without a source, by 64 digits.
					return m.Type == mount.TypeTmpfs || m.Type == mount.TypeVolume && (len(m.Name) == 64 || strings.HasPrefix(m.Name, s.name("")))
				}
				return slices.Contains([]string{"/etc/hosts", "/etc/hostname", "/etc/resolv.conf"}, target)
			},
		}
	}
	return d, nil
}

// Stage implements witness.Sandbox. The canary is in a container on the host's
// network, so that it is on the engine's host wherever this process runs.
func (s *sandbox) Stage(context.Context) (verifiable.Stage, error) {
	control := verifiable.Control(s.spec)
	if container.IsGVisor(s.info.DefaultRuntime) {
		control.Boxes[0].Security.Runtime = "runc" // for the host's own network, and the engine's resolver
	}
	canary := control.Boxes[0]
	canary.Name, canary.Networks, canary.NetworkMode, canary.User = "canary", nil, "host", "65534:65534"
	control.Boxes = append(control.Boxes, canary)
	host := verifiable.Site{What: "the engine's host", Place: canary.Name, Caller: "control"}
	return verifiable.Stage{Spec: control, Control: "control", Outside: host, Hosts: verifiable.OneHost(s.spec, host)}, nil
}
