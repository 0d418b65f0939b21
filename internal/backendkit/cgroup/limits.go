//go:build linux

package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Limits are the bounds for one group. Zero means none.
type Limits struct {
	CPUs float64
	// Shares is the group's weight for CPU time, on version 1's scale, where the default is 1024.
	Shares int64
	// Memory bounds memory and swap together, in bytes.
	Memory int64
	Tasks  int64
}

// A CPU limit is a quota of time in each period. Both are in microseconds.
const (
	cpuPeriod   = 100_000
	minCPUQuota = 1000 // the kernel refuses less
)

// A setting is a value to write to one file of a group.
type setting struct {
	controller, file, value string
	// tolerated is an error that does not fail the creation of the group, or nil.
	tolerated error
}

// Create makes the group, and sets those limits for which it has the controller.
func (g Group) Create(l Limits) error {
	for _, dir := range g.dirs() {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	return g.setLimits(l)
}

func (g Group) setLimits(l Limits) error {
	settings := l.v1Settings
	if g.Unified {
		settings = l.v2Settings
	}
	for _, s := range settings() {
		if !g.Has(s.controller) {
			continue
		}
		if err := write(g.Dirs[s.controller], s.file, s.value); err != nil && !errors.Is(err, s.tolerated) {
			return fmt.Errorf("setting %s to %s: %w", s.file, s.value, err)
		}
	}
	return nil
}

func (l Limits) v1Settings() (all []setting) {
	if l.CPUs > 0 {
		// Version 1 refuses a quota above a parent's. The parent's tighter quota then applies.
		all = append(all, setting{controller: CPU, file: "cpu.cfs_quota_us", value: decimal(l.cpuQuota()), tolerated: unix.EINVAL})
	}
	if l.Shares > 0 {
		all = append(all, setting{controller: CPU, file: "cpu.shares", value: decimal(l.Shares)})
	}
	if l.Memory > 0 {
		all = append(all,
			setting{controller: Memory, file: "memory.limit_in_bytes", value: decimal(l.Memory)},
			// A kernel that does not account for swap lacks this file.
			setting{controller: Memory, file: "memory.memsw.limit_in_bytes", value: decimal(l.Memory), tolerated: fs.ErrNotExist})
	}
	if l.Tasks > 0 {
		all = append(all, setting{controller: PIDs, file: "pids.max", value: decimal(l.Tasks)})
	}
	return all
}

func (l Limits) v2Settings() (all []setting) {
	if l.CPUs > 0 {
		all = append(all, setting{controller: CPU, file: "cpu.max", value: decimal(l.cpuQuota()) + " " + decimal(cpuPeriod)})
	}
	if l.Shares > 0 {
		// Weights go from 1 to 10000, and their default is 100.
		weight := min(max(l.Shares*100/1024, 1), 10000)
		all = append(all, setting{controller: CPU, file: "cpu.weight", value: decimal(weight)})
	}
	if l.Memory > 0 {
		all = append(all,
			setting{controller: Memory, file: "memory.max", value: decimal(l.Memory)},
			// A kernel that does not account for swap lacks this file.
			setting{controller: Memory, file: "memory.swap.max", value: "0", tolerated: fs.ErrNotExist})
	}
	if l.Tasks > 0 {
		all = append(all, setting{controller: PIDs, file: "pids.max", value: decimal(l.Tasks)})
	}
	return all
}

func (l Limits) cpuQuota() int64 { return max(int64(math.Round(l.CPUs*cpuPeriod)), minCPUQuota) }

func decimal(n int64) string { return strconv.FormatInt(n, 10) }
