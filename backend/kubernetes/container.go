package kubernetes

import (
	"maps"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"paddock/internal/backendkit/container"
	"paddock/spec"
)

// escape keeps Kubernetes from expanding $(NAME) in a word.
func escape(word string) string { return strings.ReplaceAll(word, "$", "$$") }

func escapeAll(words []string) (escaped []string) {
	for _, word := range words {
		escaped = append(escaped, escape(word))
	}
	return escaped
}

// mainContainer returns a box's container, without its user, command and mounts.
func (s *sandbox) mainContainer(b *spec.Box) core.Container {
	main := core.Container{
		Name:            dnsLabel(b.Name, validation.DNS1123LabelMaxLength),
		Image:           s.images[b.Name],
		ImagePullPolicy: s.pullPolicy(b),
		WorkingDir:      b.WorkDir,
		TTY:             b.Terminal,
		Stdin:           b.OpenStdin,
		Resources:       s.resourceRequirements(b),
	}
	for _, name := range slices.Sorted(maps.Keys(b.Env)) {
		main.Env = append(main.Env, core.EnvVar{Name: name, Value: escape(b.Env[name])})
	}
	native := s.spec.Cluster.Pods[b.Name].Container
	if native["securityContext"] == nil {
		main.SecurityContext = s.securityContext(b)
	}
	_ = overlay(native, &main) // Check has tried it
	return main
}

func (s *sandbox) pullPolicy(b *spec.Box) core.PullPolicy {
	switch {
	case b.Build != nil && b.Build.Prebuilt:
		return core.PullAlways // its tag moves with each push
	case b.Build != nil:
		return "" // it has just been pushed, and is named by its digest
	case b.Pull == spec.PullMissing:
		return core.PullPolicy(s.run.PullPolicy)
	case b.Pull == spec.PullNever:
		return core.PullNever
	case b.Pull == spec.PullAlways:
		return core.PullAlways
	}
	return ""
}

func byteQuantity(bytes int64) *resource.Quantity {
	return resource.NewQuantity(bytes, resource.BinarySI)
}

// resourceRequirements follows inspect-k8s-sandbox: a box that states nothing gets half
// a CPU and 2 GiB, and requests equal limits.
func (s *sandbox) resourceRequirements(b *spec.Box) core.ResourceRequirements {
	limits := b.Limits
	if limits.CPUs == 0 && limits.Memory == 0 && limits.Reservation == 0 && s.spec.Cluster.Pods[b.Name].Container["resources"] == nil {
		limits.CPUs = 0.5
		limits.Memory = 2 << 30
	}
	amounts := map[core.ResourceName]*resource.Quantity{
		core.ResourceCPU:              resource.NewMilliQuantity(int64(limits.CPUs*1000+0.5), resource.DecimalSI),
		core.ResourceMemory:           byteQuantity(limits.Memory),
		core.ResourceEphemeralStorage: byteQuantity(limits.Disk),
		"nvidia.com/gpu":              resource.NewQuantity(gpuCount(b), resource.DecimalSI),
	}
	r := core.ResourceRequirements{Limits: core.ResourceList{}, Requests: core.ResourceList{}}
	for name, amount := range amounts {
		if amount.Sign() <= 0 {
			continue
		}
		r.Limits[name] = *amount
		if most, capped := s.run.maxRequests[name]; capped && most.Cmp(*amount) < 0 {
			r.Requests[name] = most
		}
	}
	if limits.Reservation > 0 {
		r.Requests[core.ResourceMemory] = *byteQuantity(limits.Reservation)
	}
	return r
}

func gpuCount(b *spec.Box) (count int64) {
	for _, g := range b.Security.GPUs {
		count += int64(g.Count)
	}
	return count
}

// securityOptions applies each of Docker's security options that a pod has an equivalent for.
var securityOptions = map[string]func(*core.SecurityContext){
	"seccomp=unconfined": func(c *core.SecurityContext) {
		c.SeccompProfile = &core.SeccompProfile{Type: core.SeccompProfileTypeUnconfined}
	},
	"seccomp=builtin": func(*core.SecurityContext) {},
	"apparmor=unconfined": func(c *core.SecurityContext) {
		c.AppArmorProfile = &core.AppArmorProfile{Type: core.AppArmorProfileTypeUnconfined}
	},
}

func (s *sandbox) securityContext(b *spec.Box) *core.SecurityContext {
	c := &core.SecurityContext{
		Privileged:             &b.Security.Privileged,
		ReadOnlyRootFilesystem: &b.ReadOnly,
		Capabilities:           new(core.Capabilities),
	}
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
		if apply := securityOptions[option]; apply != nil {
			apply(c)
		}
	}
	if profile := s.spec.Cluster.Pods[b.Name].Seccomp; profile != "" {
		c.SeccompProfile = &core.SeccompProfile{Type: core.SeccompProfileTypeLocalhost, LocalhostProfile: &profile}
	}
	return c
}

// setUser says as whom the container starts, and whom the guest must then become.
func (s *sandbox) setUser(pod *blueprint, main *core.Container, b *spec.Box, who identity) {
	switch s.userMode(b) {
	case userByGuest:
		main.SecurityContext.RunAsUser = new(int64(0))
		pod.user = b.User
		pod.groups = b.Groups
	case userByID, userByLookup:
		main.SecurityContext.RunAsUser = who.uid
		main.SecurityContext.RunAsGroup = who.gid
		pod.podSpec().SecurityContext.SupplementalGroups = who.groups
		if who.uid != nil && *who.uid != 0 {
			main.SecurityContext.RunAsNonRoot = new(true)
		}
	}
}

// guestCanLaunch reports whether a box's whole command is known, so that the guest
// can start it. Kubernetes does not say what an image's entrypoint is.
func guestCanLaunch(b *spec.Box) bool {
	return b.Idle || (b.Entrypoint != nil && len(container.MainCommand(b, nil, nil)) > 0)
}

// setCommand says what the container runs. It must follow setUser.
func setCommand(pod *blueprint, main *core.Container, b *spec.Box) {
	if !guestCanLaunch(b) {
		main.Args = escapeAll(b.Command)
		return
	}
	mode := "exec"
	if b.Init || b.Idle {
		mode = "reap"
	}
	launcher := []string{container.GuestPath, "launch", mode, pod.user, strings.Join(pod.groups, ",")}
	main.Command = escapeAll(slices.Concat(launcher, container.MainCommand(b, nil, nil)))
}
