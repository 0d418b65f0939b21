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
	c := checker{Spec: s, problems: refusals(s)}
	for _, b := range s.Boxes {
		if b.Build != nil {
			c.refuse(settings.Registry == "", b.Key("build"), "a cluster can only pull; set PADDOCK_K8S_REGISTRY to where the image may be pushed, such as registry.example/evals")
			err := build.Missing()
			c.refuse(err != nil && !b.Build.Prebuilt, b.Key("build"), "%v; install it, or name a built image", err)
		}
		for _, m := range b.Mounts {
			if m.Kind == spec.MountBind && m.ReadOnly {
				err := copyTree(tar.NewWriter(io.Discard), m.Source, "mount")
				c.refuse(err != nil, b.Key("volumes"), "%v", err)
			}
		}
	}
	class := func(b *spec.Box) string { return runtimeClass(s, b, settings.RuntimeClass) }
	return append(c.problems, container.UnsharedLocks(s, class)...)
}

// refusals lists what no cluster could honour.
func refusals(s *spec.Spec) []spec.Problem {
	c := checker{Spec: s}
	for i := range s.Boxes {
		b := &s.Boxes[i]
		if s.Cluster.Chart != "" {
			c.refuse(s.Exit(b) != nil, "x-paddock.allow", "a chart of your own decides its network, so Paddock cannot hold it to an allowlist; put the policy in the chart")
			continue
		}
		c.image(b)
		c.rights(b)
		c.limits(b)
		c.network(b)
		c.storage(b)
	}
	for volume, claim := range s.Cluster.Claims {
		err := overlay(claim, new(core.PersistentVolumeClaimSpec))
		c.refuse(err != nil, "volumes."+volume+".spec", "this is not the spec of a PersistentVolumeClaim (%v)", err)
	}
	return c.problems
}

type checker struct {
	*spec.Spec
	problems []spec.Problem
}

func (c *checker) refuse(when bool, key, format string, args ...any) {
	if when {
		c.problems = append(c.problems, c.Origin.Problem(key, format, args...))
	}
}

const noEquivalent = "a pod has no such setting; remove it"

func (c *checker) image(b *spec.Box) {
	if b.Build == nil {
		err := build.CheckName(b.Image)
		c.refuse(err != nil, b.Key("image"), "%v", err)
	}
	c.refuse(b.Platform != "" && !slices.Contains([]string{"amd64", "arm64"}, architecture(b.Platform)), b.Key("platform"), "this must be linux/amd64 or linux/arm64")
	for _, d := range b.DependsOn {
		if other := c.Box(d.Box); other != nil && d.Condition == spec.Healthy {
			c.refuse(other.Health == nil || len(other.Health.Command) == 0 && other.Health.URL == "", b.Key("depends_on"),
				"Kubernetes does not run an image's own health check; give %s a healthcheck in this file", d.Box)
		}
	}
}

func (c *checker) rights(b *spec.Box) {
	sec := &b.Security
	for key, mode := range map[string]string{"pid": sec.PID, "ipc": sec.IPC, "cgroup": sec.Cgroup, "network_mode": b.NetworkMode} {
		c.refuse(!slices.Contains([]string{"", "private", "shareable"}, mode), b.Key(key), "each service is a pod of its own, which shares nothing with its node or another; remove this key")
	}
	c.refuse(sec.Devices != nil, b.Key("devices"), "a pod gets devices only as resources; ask for them under x-inspect_k8s_sandbox.resources")
	for _, option := range sec.Options {
		name, _, _ := strings.Cut(option, "=")
		c.refuse(confinements[option] == nil && (name != "seccomp" || c.Cluster.Pods[b.Name].Seccomp == ""), b.Key("security_opt"),
			"a pod has no such %s option; it takes unconfined for seccomp and apparmor, or the relative path of a seccomp profile on its node", name)
	}
	for _, g := range sec.GPUs {
		c.refuse(g.Count <= 0 || g.Driver != "" && g.Driver != "nvidia", b.Key("deploy.resources.reservations.devices"), "a pod asks for a number of NVIDIA GPUs; give a count")
	}
	native := c.Cluster.Pods[b.Name]
	for key, part := range native.Container {
		err := overlay(map[string]any{key: part}, new(core.Container))
		c.refuse(err != nil, b.Key(key), "Kubernetes cannot read this (%v)", err)
	}
	for key, part := range native.Spec {
		var p core.PodSpec
		err := overlay(map[string]any{key: part}, &p)
		c.refuse(err != nil, b.Key(key), "Kubernetes cannot read %s (%v)", key, err)
		c.refuse(slices.ContainsFunc(p.Volumes, func(v core.Volume) bool { return v.HostPath != nil }), b.Key(key),
			"a hostPath opens the node, and other samples, to the box; use a volume, or put the files in the image")
	}
}

func (c *checker) limits(b *spec.Box) {
	l := &b.Limits
	c.refuse(l.CPUSet != "", b.Key("cpuset"), noEquivalent)
	c.refuse(l.CPUShares != 0, b.Key("cpu_shares"), noEquivalent+", or state cpus")
	c.refuse(l.Processes > 0, b.Key("pids_limit"), noEquivalent+", and have the operator set the kubelet's podPidsLimit")
	c.refuse(l.Rlimits != nil, b.Key("ulimits"), noEquivalent+", or call ulimit in the command")
}

func (c *checker) network(b *spec.Box) {
	for _, a := range b.Networks {
		c.refuse(a.Address.IsValid(), b.Key("networks."+a.Network+".ipv4_address"), "the cluster chooses a pod's address; reach the service by its name")
	}
	for _, h := range b.Hosts {
		_, err := netip.ParseAddr(h.Address)
		c.refuse(err != nil, b.Key("extra_hosts"), "%q is not an IP address, and a pod has no host to reach", h.Address)
	}
	c.refuse(slices.ContainsFunc(b.Ports, func(p spec.Port) bool { return p.Protocol != "tcp" }), b.Key("ports"), "only TCP ports can be published from a cluster; remove the others")
}

func (c *checker) storage(b *spec.Box) {
	for _, m := range b.Mounts {
		_, err := tmpfsSize(m)
		c.refuse(err != nil, b.Key("tmpfs"), "write the size in bytes, such as size=64m")
		c.refuse(m.Kind == spec.MountBind && !m.ReadOnly && c.WritableHostMounts, b.Key("volumes"), "a pod cannot write to %s on this machine; add :ro to have it copied in", m.Source)
	}
}
