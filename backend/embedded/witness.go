//go:build linux

package embedded

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"paddock/internal/assets"
	"paddock/internal/cgroup"
	"paddock/internal/container"
	"paddock/internal/witness"
	"paddock/spec"
)

var _ witness.Sandbox = (*sandbox)(nil)

// Describe implements witness.Sandbox.
func (s *sandbox) Describe(context.Context) (witness.Description, error) {
	d := witness.Description{Versions: map[string]string{"runsc": assets.GVisorVersion()}, Boxes: map[string]witness.BoxDescription{}}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.boxes {
		d.Boxes[b.spec.Name] = witness.BoxDescription{GVisor: true, Private: b.private, Limits: b.limitsInForce(), LimitsFrom: "gVisor's control group on this machine"}
	}
	return d, nil
}

// private is for volumes, and for the host's folders, which get a layer of the box's own.
func (b *box) private(target, _ string) bool {
	return slices.ContainsFunc(b.spec.Mounts, func(m spec.Mount) bool { return m.Kind != spec.MountBind && container.MountedAt(m.Target, target) }) ||
		slices.Contains(b.image.HostFolders, target) && !b.writesThrough()
}

// limitsInForce reads the groups that gVisor is in, and those above them.
func (b *box) limitsInForce() *spec.Limits {
	read := func(dir string, files ...string) (fields []string) {
		for _, file := range files {
			text, _ := os.ReadFile(filepath.Join(dir, file))
			fields = append(fields, strings.Fields(string(text))...)
		}
		return fields
	}
	least := func(controller string, files ...string) (limit float64) {
		dir := b.group.Dirs[controller]
		if dir == "" || b.runtime == nil || !slices.Contains(read(dir, "cgroup.procs"), strconv.Itoa(b.runtime.Pid)) {
			return 0
		}
		for ; read(dir, "cgroup.procs", files[0], files[1]) != nil && dir != "/"; dir = filepath.Dir(dir) {
			if n := container.ParseLimit(read(dir, files...)); n > 0 && (limit == 0 || n < limit) {
				limit = n
			}
		}
		return limit
	}
	return &spec.Limits{
		Memory: int64(least(cgroup.Memory, "memory.max", "memory.limit_in_bytes")),
		CPUs:   least(cgroup.CPU, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
	}
}

// Stage implements witness.Sandbox. A box's packets leave only by way of this
// process, so one canary here stands for both the host and the outside.
func (s *sandbox) Stage(context.Context) (witness.Stage, error) {
	here := witness.Site{What: "this machine", Place: witness.ThisProcess, Caller: "control"}
	return witness.Stage{Spec: witness.Control(s.spec), Control: "control", Outside: here, Hosts: witness.OneHost(s.spec, here)}, nil
}
