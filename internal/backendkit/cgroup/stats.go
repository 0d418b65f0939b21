//go:build linux

package cgroup

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"paddock/internal/backendkit/container"
)

// number reads the number that follows prefix on a line of one of the group's files. It returns zero if there is none.
func (g Group) number(controller, file, prefix string) int64 {
	if !g.Has(controller) {
		return 0
	}
	for line := range strings.Lines(read(g.Dirs[controller], file)) {
		if value, ok := strings.CutPrefix(line, prefix); ok {
			n, _ := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
			return n
		}
	}
	return 0
}

// OutOfMemory reports whether the kernel killed a process for the group's own
// limit, as opposed to a shortage on the whole machine.
func (g Group) OutOfMemory() bool {
	if g.Unified {
		return g.number(Memory, "memory.events", "oom ") > 0 && g.number(Memory, "memory.events", "oom_kill ") > 0
	}
	// Version 1 counts only the kills, so the group's peak has to show that it came near its limit.
	const margin = 4 << 20
	killed := g.number(Memory, "memory.oom_control", "oom_kill ") > 0
	peak := max(g.number(Memory, "memory.max_usage_in_bytes", ""), g.number(Memory, "memory.memsw.max_usage_in_bytes", ""))
	return killed && peak+margin >= g.number(Memory, "memory.limit_in_bytes", "")
}

// OutOfTasks reports whether the group was ever refused a new task.
func (g Group) OutOfTasks() bool { return g.number(PIDs, "pids.events", "max ") > 0 }

// PeakMemory returns the most bytes that the group has used, or zero if the kernel does not say.
func (g Group) PeakMemory() int64 {
	if g.Unified {
		return g.number(Memory, "memory.peak", "")
	}
	return g.number(Memory, "memory.max_usage_in_bytes", "")
}

// CPULimitOf returns the tightest CPU limit of the group and the groups above it.
// It returns zero if they have none, or if the process is not in the group.
func (g Group) CPULimitOf(pid int) (limit float64) {
	dir := g.Dirs[CPU]
	if dir == "" || !slices.Contains(readFields(dir, "cgroup.procs"), strconv.Itoa(pid)) {
		return 0
	}
	isGroup := func(dir string) bool { return len(readFields(dir, "cgroup.procs", "cpu.max", "cpu.cfs_quota_us")) > 0 }
	for ; dir != "/" && isGroup(dir); dir = filepath.Dir(dir) {
		// Version 2 has the quota and the period in the first file, and version 1 in the other two.
		cpus := container.ParseLimit(readFields(dir, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
		if cpus > 0 && (limit == 0 || cpus < limit) {
			limit = cpus
		}
	}
	return limit
}
