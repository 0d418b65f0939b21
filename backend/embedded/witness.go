//go:build linux

package embedded

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"paddock/internal/assets"
	"paddock/internal/backendkit/cgroup"
	"paddock/internal/backendkit/container"
	"paddock/internal/backendkit/verifiable"
	"paddock/spec"
)

var _ verifiable.Sandbox = (*sandbox)(nil)

// Describe implements witness.Sandbox.
func (s *sandbox) Describe(ctx context.Context) (verifiable.Description, error) {
	d := verifiable.Description{Versions: map[string]string{"runsc": assets.GVisorVersion()}, Boxes: map[string]verifiable.BoxDescription{}}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.boxes {
		limits, err := b.limitsInForce(ctx)
		if err != nil {
			return d, err
		}
		private := func(target, _ string) bool { return s.private(b, target) }
		d.Boxes[b.spec.Name] = verifiable.BoxDescription{GVisor: true, Private: private, Limits: limits, LimitsFrom: "gVisor and its control group"}
	}
	return d, nil
}

// private is for volumes, and for the host's folders, which get a layer of the box's own.
func (s *sandbox) private(b *box, target string) bool {
	isVolume := func(m spec.Mount) bool { return m.Kind != spec.MountBind && container.MountedAt(m.Target, target) }
	return slices.ContainsFunc(s.allMounts(b.spec), isVolume) || slices.Contains(b.image.HostFolders, target) && !b.writesThrough()
}

// limitsInForce asks gVisor for the limits that it enforces, and the host for the rest.
func (b *box) limitsInForce(ctx context.Context) (*spec.Limits, error) {
	var usage boxUsage
	if err := b.call(ctx, "Measure", boxRequest{}, &usage); err != nil {
		return nil, err
	}
	return &spec.Limits{Memory: usage.MemoryLimit, Processes: usage.TaskLimit, CPUs: cmp.Or(usage.CPULimit, b.kernel.cpuLimit())}, nil
}

// cpuLimit is the tightest of the group that gVisor is in and those above it, or zero.
func (k *kernel) cpuLimit() (limit float64) {
	read := func(dir string, files ...string) (fields []string) {
		for _, file := range files {
			text, _ := os.ReadFile(filepath.Join(dir, file))
			fields = append(fields, strings.Fields(string(text))...)
		}
		return fields
	}
	dir := k.group.Dirs[cgroup.CPU]
	if dir == "" || !slices.Contains(read(dir, "cgroup.procs"), strconv.Itoa(k.runsc.Pid)) {
		return 0
	}
	for ; read(dir, "cgroup.procs", "cpu.max", "cpu.cfs_quota_us") != nil && dir != "/"; dir = filepath.Dir(dir) {
		if n := container.ParseLimit(read(dir, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")); n > 0 && (limit == 0 || n < limit) {
			limit = n
		}
	}
	return limit
}

// Stage implements witness.Sandbox. A box's packets leave only by way of this
// process, so one canary here stands for both the host and the outside.
func (s *sandbox) Stage(context.Context) (verifiable.Stage, error) {
	here := verifiable.Site{What: "this machine", Place: verifiable.ThisProcess, Caller: "control"}
	return verifiable.Stage{Spec: verifiable.Control(s.spec), Control: "control", Outside: here, Hosts: verifiable.OneHost(s.spec, here)}, nil
}
