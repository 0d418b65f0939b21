//go:build linux

package embedded

import (
	"context"
	"os"
	"runtime"
	"slices"
	"strings"

	"paddock/backend"
	"paddock/internal/backendkit/cgroup"
	"paddock/internal/backendkit/container"
	"paddock/internal/image/build"
	"paddock/internal/image/store"
	"paddock/spec"
)

const (
	// cgroupFix tells an ordinary user how to get control groups.
	cgroupFix = `run Paddock under "systemd-run --user --scope" (cgroup v2) or as root`
	// minMemory is the least that Docker accepts.
	minMemory = 6 << 20
)

func (*embedded) Review(_ context.Context, s *spec.Spec) backend.Review {
	r := backend.Review{Online: (&plan{spec: s}).Online(), OwnKernel: true}
	for i := range s.Boxes {
		b := &s.Boxes[i]
		refuse := func(when bool, key, format string, args ...any) {
			if when {
				r.Refused = append(r.Refused, s.Origin.Problem(b.Key(key), format, args...))
			}
		}
		lacks := func(when bool, key, what string) {
			refuse(when, key, "the embedded backend cannot %s; remove this key", what)
		}
		if b.Image != "" {
			err := store.CheckName(b.Image)
			refuse(err != nil, "image", "%v", err)
		}
		refuse(!runsOn(b, "amd64") && !runsOn(b, "arm64"), "platform", "the embedded backend runs only the machine's own platform, linux/amd64 or linux/arm64")

		sec := &b.Security
		lacks(sec.Privileged, "privileged", "give a box the host's privileges")
		lacks(len(sec.Devices) > 0, "devices", "give a box the host's devices")
		lacks(len(sec.GPUs) > 0, "deploy.resources.reservations.devices", "give a box a GPU")
		lacks(sec.PID != "", "pid", "share processes between boxes or with the host")
		lacks(sec.IPC != "" && sec.IPC != "private" && sec.IPC != "shareable", "ipc", "share IPC between boxes or with the host")
		lacks(sec.Cgroup == "host", "cgroup", "show a box the host's control groups")
		lacks(len(sec.Sysctls) > 0, "sysctls", "set kernel parameters")
		lacks(!slices.Contains([]string{"", "runc", "runsc", "gvisor"}, sec.Runtime), "runtime", "use another runtime than gVisor")
		for _, option := range sec.Options {
			name, _, _ := strings.Cut(option, "=")
			lacks(!strings.HasSuffix(option, "=unconfined") && option != "label=disable", "security_opt", "apply a "+name+" profile")
		}
		for _, name := range slices.Concat(sec.CapAdd, sec.CapDrop) {
			refuse(name != "ALL" && !slices.Contains(allCapabilities, name), "cap_add", "%s is not a capability; check its spelling", name)
		}

		l := &b.Limits
		lacks(l.CPUSet != "", "cpuset", "pin a box to CPUs")
		refuse(l.Memory > 0 && l.Memory < minMemory, "mem_limit", "no program starts in so little; set at least %dm", minMemory>>20)
		for _, limit := range l.Rlimits {
			refuse(!slices.Contains(rlimitNames, limit.Name), "ulimits", "%s is not a limit that can be set; use one of %s", limit.Name, strings.Join(rlimitNames, ", "))
		}

		lacks(b.NetworkMode != "" && networkOwner(s, b).NetworkMode != "", "network_mode", "give a box the host's network")
		lacks(slices.ContainsFunc(b.Hosts, func(h spec.Host) bool { return h.Address == "host-gateway" }), "extra_hosts", "give a box an address of the host's")
		for _, m := range b.Mounts {
			refuse(l.Disk > 0 && outsideDiskLimit(s, b, m), "volumes", "the disk limit cannot cover the mount at %s; remove one of the two, or add :ro", m.Target)
		}
	}
	return r
}

func runsOn(b *spec.Box, architecture string) bool {
	return b.Platform == "" || strings.HasPrefix(container.GoPlatform(b.Platform)+"/", "linux/"+architecture+"/")
}

func (e *embedded) Check(ctx context.Context, s *spec.Spec) []spec.Problem {
	problems := e.Review(ctx, s).Refused
	for _, b := range s.Boxes {
		l := &b.Limits
		refuse := func(when bool, key, format string, args ...any) {
			if when {
				problems = append(problems, s.Origin.Problem(b.Key(key), format, args...))
			}
		}
		if b.Build != nil && !b.Build.Prebuilt {
			err := build.Missing()
			refuse(err != nil, "build", `%v; build the image elsewhere, add it with "paddock image load", and name it with image`, err)
		}
		refuse(!runsOn(&b, runtime.GOARCH), "platform", "the embedded backend runs only linux/%s on this machine", runtime.GOARCH)
		cpuKey := "cpus"
		if s.Origin.Lines[b.Key(cpuKey)] == 0 && s.Origin.Lines[b.Key("deploy.resources.limits")] > 0 {
			cpuKey = "deploy.resources.limits"
		}
		refuse(l.CPUs > 0 && !e.cgroups().Has(cgroup.CPU) && !e.waived(cgroup.CPU), cpuKey,
			"the cpu limit cannot be enforced, since this user may not create control groups; %s, or go without it by setting PADDOCK_WAIVE_LIMITS=cpu", cgroupFix)
		for _, m := range b.Mounts {
			_, err := os.Stat(m.Source)
			refuse(m.Kind == spec.MountBind && m.ReadOnly && err != nil, "volumes", "there is nothing at %s to mount; check the path", m.Source)
		}
	}
	return problems
}

func (e *embedded) waived(controller string) bool {
	return slices.Contains(e.options.WaiveLimits, controller) || slices.Contains(e.options.WaiveLimits, "all")
}

var rlimitNames = strings.Fields("as core cpu data fsize locks memlock msgqueue nice nofile nproc rtprio rttime sigpending stack")
