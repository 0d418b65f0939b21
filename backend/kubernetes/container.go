package kubernetes

import (
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"paddock/internal/backendkit/container"
	"paddock/spec"
)

func size(bytes int64) *resource.Quantity { return resource.NewQuantity(bytes, resource.BinarySI) }

// resources follows inspect-k8s-sandbox: a box that states nothing gets half a CPU and 2 GiB, and requests equal limits.
func (s *sandbox) resources(b *spec.Box) core.ResourceRequirements {
	r := core.ResourceRequirements{Limits: core.ResourceList{}, Requests: core.ResourceList{}}
	l := b.Limits
	if l.CPUs == 0 && l.Memory == 0 && l.Reservation == 0 && s.spec.Cluster.Pods[b.Name].Container["resources"] == nil {
		l.CPUs, l.Memory = 0.5, 2<<30
	}
	for name, amount := range map[core.ResourceName]*resource.Quantity{
		core.ResourceCPU: resource.NewMilliQuantity(int64(l.CPUs*1000+0.5), resource.DecimalSI), core.ResourceMemory: size(l.Memory),
		core.ResourceEphemeralStorage: size(l.Disk), "nvidia.com/gpu": resource.NewQuantity(gpus(b), resource.DecimalSI),
	} {
		if amount.Sign() <= 0 {
			continue
		}
		r.Limits[name] = *amount
		if most, capped := s.run.requests[name]; capped && most.Cmp(*amount) < 0 {
			r.Requests[name] = most
		}
	}
	if l.Reservation > 0 {
		r.Requests[core.ResourceMemory] = *size(l.Reservation)
	}
	return r
}

func gpus(b *spec.Box) (count int64) {
	for _, g := range b.Security.GPUs {
		count += int64(g.Count)
	}
	return count
}

// confinements are the security options that a pod has a word for.
var confinements = map[string]func(*core.SecurityContext){
	"seccomp=unconfined": func(c *core.SecurityContext) {
		c.SeccompProfile = &core.SeccompProfile{Type: core.SeccompProfileTypeUnconfined}
	},
	"seccomp=builtin": func(*core.SecurityContext) {},
	"apparmor=unconfined": func(c *core.SecurityContext) {
		c.AppArmorProfile = &core.AppArmorProfile{Type: core.AppArmorProfileTypeUnconfined}
	},
}

func (s *sandbox) security(b *spec.Box) *core.SecurityContext {
	c := &core.SecurityContext{Privileged: &b.Security.Privileged, ReadOnlyRootFilesystem: &b.ReadOnly, Capabilities: new(core.Capabilities)}
	// Docker has a seccomp filter by default, and the chart of a values file has none.
	if s.spec.Cluster.Values == nil {
		c.SeccompProfile = &core.SeccompProfile{Type: core.SeccompProfileTypeRuntimeDefault}
	}
	if b.Security.NoNewPrivileges && !b.Security.Privileged {
		c.AllowPrivilegeEscalation = new(false)
	}
	for _, name := range b.Security.CapAdd {
		c.Capabilities.Add = append(c.Capabilities.Add, core.Capability(name))
	}
	for _, name := range b.Security.CapDrop {
		c.Capabilities.Drop = append(c.Capabilities.Drop, core.Capability(name))
	}
	for _, option := range b.Security.Options {
		if confine := confinements[option]; confine != nil {
			confine(c)
		}
	}
	if profile := s.spec.Cluster.Pods[b.Name].Seccomp; profile != "" {
		c.SeccompProfile = &core.SeccompProfile{Type: core.SeccompProfileTypeLocalhost, LocalhostProfile: &profile}
	}
	return c
}

// launched reports whether all that a box runs is known, so that the guest can
// start it. Kubernetes does not say what an image's entrypoint is.
func launched(b *spec.Box) bool {
	return b.Idle || b.Entrypoint != nil && len(container.MainCommand(b, nil, nil)) > 0
}

// command says what the container runs, and as whom.
func (s *sandbox) command(p *core.Pod, main *core.Container, b *spec.Box, made *blueprint, who identity) {
	switch s.userMode(b) {
	case byGuest:
		made.user, made.groups, main.SecurityContext.RunAsUser = b.User, b.Groups, new(int64(0))
	case byNumber, bySurvey:
		c := main.SecurityContext
		c.RunAsUser, c.RunAsGroup, p.Spec.SecurityContext.SupplementalGroups = who.uid, who.gid, who.groups
		if who.uid != nil && *who.uid != 0 {
			c.RunAsNonRoot = new(true)
		}
	}
	if !launched(b) {
		main.Args = escape(b.Command)
		return
	}
	mode, command := "exec", container.MainCommand(b, nil, nil)
	if b.Init || b.Idle {
		mode = "reap"
	}
	main.Command = escape(slices.Concat([]string{container.GuestPath, "launch", mode, made.user, strings.Join(made.groups, ",")}, command))
}
