package docker

import (
	"cmp"
	"context"
	"net/netip"
	"os"
	"slices"
	"strings"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/image/build"
	"paddock/spec"
)

// refuser returns a function that adds a problem with one box's key to a list, if when holds.
func refuser(problems *[]spec.Problem, s *spec.Spec, b *spec.Box) func(when bool, key, format string, args ...any) {
	return func(when bool, key, format string, args ...any) {
		if when {
			*problems = append(*problems, s.Origin.Problem(b.Key(key), format, args...))
		}
	}
}

func (*docker) Review(_ context.Context, s *spec.Spec) (r backend.Review) {
	r.Online = (&plan{spec: s}).Online()
	for i := range s.Boxes {
		b := &s.Boxes[i]
		refuse := refuser(&r.Refused, s, b)
		err := build.CheckName(b.Image)
		refuse(err != nil, "image", "%v", err)
		for key, mode := range map[string]string{"pid": b.Security.PID, "ipc": b.Security.IPC} {
			refuse(strings.HasPrefix(mode, "container:"), key, "%q is outside the sandbox; use service:NAME", mode)
		}
		for _, server := range b.DNS.Servers {
			_, err := netip.ParseAddr(server)
			refuse(err != nil, "dns", "%q is not an IP address", server)
		}
	}
	return r
}

func (d *docker) Check(ctx context.Context, s *spec.Spec) (problems []spec.Problem) {
	c, err := d.connect(ctx)
	if err != nil {
		return nil // Prepare reports it
	}
	runtime := func(b *spec.Box) string { return cmp.Or(b.Security.Runtime, c.info.DefaultRuntime) }
	problems = slices.Concat(d.Review(ctx, s).Refused, container.UnsharedLocks(s, runtime))
	for i := range s.Boxes {
		b := &s.Boxes[i]
		refuse := refuser(&problems, s, b)
		if b.Build != nil && !b.Build.Prebuilt {
			err := build.Missing()
			refuse(err != nil, "build", "%v; install it, or name a built image", err)
		}
		// The engine would drop these with no more than a warning.
		const fix = "; give the engine its cgroup controllers (see \"docker info\"), or remove the limit"
		refuse(b.Limits.Memory > 0 && !c.info.MemoryLimit, "mem_limit", "this engine cannot limit memory"+fix)
		refuse(b.Limits.CPUs > 0 && !c.info.CPUCfsQuota, "cpus", "this engine cannot limit CPU"+fix)
		refuse(b.Limits.Processes > 0 && !c.info.PidsLimit, "pids_limit", "this engine cannot limit processes"+fix)
		if name := b.Security.Runtime; name != "" {
			_, known := c.info.Runtimes[name]
			refuse(!known, "runtime", "this engine has no runtime %q; install it, name runc, or use --backend embedded for gVisor", name)
		}
		for _, m := range b.Mounts {
			if m.Kind != spec.MountBind {
				continue
			}
			_, err := os.Stat(m.Source)
			refuse(err != nil && m.ReadOnly, "volumes", "there is nothing at %s to mount; check the path", m.Source)
			refuse(!m.ReadOnly && !c.endpoint.Local(), "volumes",
				"the engine at %s is remote, so what the box wrote would not reach %s; add :ro to have it copied in", c.endpoint.Host, m.Source)
		}
	}
	return problems
}
