package kubernetes

import (
	"archive/tar"
	"context"
	"io"
	"net/netip"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"

	"paddock/internal/backendkit/container"
	"paddock/internal/image/build"
	"paddock/spec"
)

func (k *kubernetes) Check(_ context.Context, s *spec.Spec) []spec.Problem {
	settings, err := k.settings()
	if err != nil {
		return nil // Available reports it
	}
	c := checker{spec: s, problems: unsupported(s)}
	for i := range s.Boxes {
		c.checkBuild(&s.Boxes[i], settings.Registry)
		c.checkBindSources(&s.Boxes[i])
	}
	runtimeClass := func(b *spec.Box) string { return orEmpty(chooseRuntimeClass(s, b, settings.RuntimeClass)) }
	return append(c.problems, container.UnsharedLocks(s, runtimeClass)...)
}

// unsupported lists what no cluster could honour, whatever the operator's settings.
func unsupported(s *spec.Spec) []spec.Problem {
	c := checker{spec: s}
	for i := range s.Boxes {
		b := &s.Boxes[i]
		if s.Cluster.Chart != "" {
			if s.Exit(b) != nil {
				c.refuse("x-paddock.allow",
					"a chart of your own decides its network, so Paddock cannot hold it to an allowlist; put the policy in the chart")
			}
			continue
		}
		c.checkImage(b)
		c.checkDependencies(b)
		c.checkNamespaces(b)
		c.checkSecurity(b)
		c.checkNativeFields(b)
		c.checkLimits(b)
		c.checkNetwork(b)
		c.checkStorage(b)
	}
	for volume, claim := range s.Cluster.Claims {
		if err := overlay(claim, new(core.PersistentVolumeClaimSpec)); err != nil {
			c.refuse("volumes."+volume+".spec", "this is not the spec of a PersistentVolumeClaim (%v)", err)
		}
	}
	return c.problems
}

// A checker collects the problems of a spec.
type checker struct {
	spec     *spec.Spec
	problems []spec.Problem
}

func (c *checker) refuse(key, format string, args ...any) {
	c.problems = append(c.problems, c.spec.Origin.Problem(key, format, args...))
}

func (c *checker) checkBuild(b *spec.Box, registry string) {
	if b.Build == nil {
		return
	}
	if registry == "" {
		c.refuse(b.Key("build"),
			"a cluster can only pull; set PADDOCK_K8S_REGISTRY to where the image may be pushed, such as registry.example/evals")
	}
	if err := build.CheckDocker(); err != nil && !b.Build.Prebuilt {
		c.refuse(b.Key("build"), "%v; install it, or name a built image", err)
	}
}

func (c *checker) checkBindSources(b *spec.Box) {
	for _, m := range b.Mounts {
		if m.Kind != spec.MountBind || !m.ReadOnly {
			continue
		}
		if err := copyTree(tar.NewWriter(io.Discard), m.Source, "mount"); err != nil {
			c.refuse(b.Key("volumes"), "%v", err)
		}
	}
}

func (c *checker) checkImage(b *spec.Box) {
	if b.Build == nil {
		if err := build.CheckName(b.Image); err != nil {
			c.refuse(b.Key("image"), "%v", err)
		}
	}
	if b.Platform != "" && !slices.Contains([]string{"amd64", "arm64"}, architecture(b.Platform)) {
		c.refuse(b.Key("platform"), "this must be linux/amd64 or linux/arm64")
	}
}

func (c *checker) checkDependencies(b *spec.Box) {
	for _, d := range b.DependsOn {
		other := c.spec.Box(d.Box)
		if other == nil || d.Condition != spec.Healthy {
			continue
		}
		if other.Health == nil || (len(other.Health.Command) == 0 && other.Health.URL == "") {
			c.refuse(b.Key("depends_on"), "Kubernetes does not run an image's own health check; give %s a healthcheck in this file", d.Box)
		}
	}
}

func (c *checker) checkNamespaces(b *spec.Box) {
	check := func(key, mode string) {
		if !slices.Contains([]string{"", "private", "shareable"}, mode) {
			c.refuse(b.Key(key), "each service is a pod of its own, which shares nothing with its node or another; remove this key")
		}
	}
	check("pid", b.Security.PID)
	check("ipc", b.Security.IPC)
	check("cgroup", b.Security.Cgroup)
	check("network_mode", b.NetworkMode)
}

func (c *checker) checkSecurity(b *spec.Box) {
	if b.Security.Devices != nil {
		c.refuse(b.Key("devices"), "a pod gets devices only as resources; ask for them under x-inspect_k8s_sandbox.resources")
	}
	for _, option := range b.Security.Options {
		name, _, _ := strings.Cut(option, "=")
		isNodeProfile := name == "seccomp" && c.spec.Cluster.Pods[b.Name].Seccomp != ""
		if securityOptions[option] == nil && !isNodeProfile {
			c.refuse(b.Key("security_opt"), "a pod has no such %s option; "+
				"it takes unconfined for seccomp and apparmor, or the relative path of a seccomp profile on its node", name)
		}
	}
	for _, g := range b.Security.GPUs {
		if g.Count <= 0 || (g.Driver != "" && g.Driver != "nvidia") {
			c.refuse(b.Key("deploy.resources.reservations.devices"), "a pod asks for a number of NVIDIA GPUs; give a count")
		}
	}
}

// checkNativeFields checks what the spec states in Kubernetes's own terms.
func (c *checker) checkNativeFields(b *spec.Box) {
	native := c.spec.Cluster.Pods[b.Name]
	for key, value := range native.Container {
		if err := overlay(map[string]any{key: value}, new(core.Container)); err != nil {
			c.refuse(b.Key(key), "Kubernetes cannot read this (%v)", err)
		}
	}
	for key, value := range native.Spec {
		var p core.PodSpec
		if err := overlay(map[string]any{key: value}, &p); err != nil {
			c.refuse(b.Key(key), "Kubernetes cannot read %s (%v)", key, err)
		}
		if slices.ContainsFunc(p.Volumes, func(v core.Volume) bool { return v.HostPath != nil }) {
			c.refuse(b.Key(key), "a hostPath opens the node, and other samples, to the box; use a volume, or put the files in the image")
		}
	}
}

func (c *checker) checkLimits(b *spec.Box) {
	const noEquivalent = "a pod has no such setting; remove it"
	if b.Limits.CPUSet != "" {
		c.refuse(b.Key("cpuset"), noEquivalent)
	}
	if b.Limits.CPUShares != 0 {
		c.refuse(b.Key("cpu_shares"), noEquivalent+", or state cpus")
	}
	if b.Limits.Processes > 0 {
		c.refuse(b.Key("pids_limit"), noEquivalent+", and have the operator set the kubelet's podPidsLimit")
	}
	if b.Limits.Rlimits != nil {
		c.refuse(b.Key("ulimits"), noEquivalent+", or call ulimit in the command")
	}
}

func (c *checker) checkNetwork(b *spec.Box) {
	for _, a := range b.Networks {
		if a.Address.IsValid() {
			c.refuse(b.Key("networks."+a.Network+".ipv4_address"), "the cluster chooses a pod's address; reach the service by its name")
		}
	}
	for _, h := range b.Hosts {
		if _, err := netip.ParseAddr(h.Address); err != nil {
			c.refuse(b.Key("extra_hosts"), "%q is not an IP address, and a pod has no host to reach", h.Address)
		}
	}
	if slices.ContainsFunc(b.Ports, func(p spec.Port) bool { return p.Protocol != "tcp" }) {
		c.refuse(b.Key("ports"), "only TCP ports can be published from a cluster; remove the others")
	}
}

func (c *checker) checkStorage(b *spec.Box) {
	for _, m := range b.Mounts {
		if _, err := tmpfsSize(m); err != nil {
			c.refuse(b.Key("tmpfs"), "write the size in bytes, such as size=64m")
		}
		if m.Kind == spec.MountBind && !m.ReadOnly && c.spec.WritableHostMounts {
			c.refuse(b.Key("volumes"), "a pod cannot write to %s on this machine; add :ro to have it copied in", m.Source)
		}
	}
}
