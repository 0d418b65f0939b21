//go:build linux

// Package cgroup confines a process and its children with either version of
// Linux's control groups.
//
// The runtime could do this itself, but it skips limits in silence when it
// lacks the rights, and deletes the group, with the evidence of why a box
// died, as the box ends.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The controllers in use.
const (
	CPU    = "cpu"
	Memory = "memory"
	PIDs   = "pids"
)

// Limits are the bounds for one group. Zero means none.
type Limits struct {
	CPUs   float64
	Shares int64
	Memory int64
	Tasks  int64
}

// A Group is one control group: a folder for each controller, which under
// version 2 is the same for all.
type Group struct {
	Unified bool              `json:"unified"`
	Dirs    map[string]string `json:"dirs"`
}

// Child names a group below g without creating it.
func (g Group) Child(name string) Group {
	child := Group{Unified: g.Unified, Dirs: map[string]string{}}
	for controller, dir := range g.Dirs {
		child.Dirs[controller] = filepath.Join(dir, name)
	}
	return child
}

// Has reports whether the controller can be used.
func (g Group) Has(controller string) bool { return g.Dirs[controller] != "" }

func (g Group) folders() []string { return slices.Compact(slices.Sorted(maps.Values(g.Dirs))) }

func write(dir, file, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

func read(dir, file string) string {
	data, _ := os.ReadFile(filepath.Join(dir, file))
	return strings.TrimSpace(string(data))
}

type setting struct {
	controller, file, value string
	optional                bool // the kernel may lack the file
}

const period = 100_000 // microseconds

func (g Group) settings(l Limits) (all []setting) {
	add := func(wanted bool, controller, v1File, v1Value, v2File, v2Value string) {
		s := setting{controller: controller, file: v1File, value: v1Value}
		if g.Unified {
			s.file, s.value = v2File, v2Value
		}
		if s.optional = strings.Contains(s.file, "memsw") || strings.Contains(s.file, "swap"); wanted && g.Has(controller) {
			all = append(all, s)
		}
	}
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	quota := number(max(int64(math.Round(l.CPUs*period)), 1000))
	add(l.CPUs > 0, CPU, "cpu.cfs_quota_us", quota, "cpu.max", quota+" "+number(period))
	add(l.Shares > 0, CPU, "cpu.shares", number(l.Shares), "cpu.weight", number(min(max(l.Shares*100/1024, 1), 10000)))
	add(l.Memory > 0, Memory, "memory.limit_in_bytes", number(l.Memory), "memory.max", number(l.Memory))
	add(l.Memory > 0, Memory, "memory.memsw.limit_in_bytes", number(l.Memory), "memory.swap.max", "0")
	add(l.Tasks > 0, PIDs, "pids.max", number(l.Tasks), "pids.max", number(l.Tasks))
	return all
}

// Create makes the group, with the limits of the controllers that it has.
func (g Group) Create(l Limits) error {
	for _, dir := range g.folders() {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	for _, s := range g.settings(l) {
		err := write(g.Dirs[s.controller], s.file, s.value)
		// Version 1 refuses a quota above a parent's, which then binds instead.
		looser := s.file == "cpu.cfs_quota_us" && errors.Is(err, unix.EINVAL)
		if err != nil && !looser && (!s.optional || !errors.Is(err, fs.ErrNotExist)) {
			return fmt.Errorf("setting %s to %s: %w", s.file, s.value, err)
		}
	}
	return nil
}

// Start starts cmd inside the group, so that it never runs outside. The caller
// must have locked its thread, and cmd must have a SysProcAttr.
func (g Group) Start(cmd *exec.Cmd) (err error) {
	for _, dir := range g.folders() {
		if g.Unified {
			fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
			if err != nil {
				return err
			}
			defer unix.Close(fd)
			cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, fd
			continue
		}
		// A thread that moves only itself skips a kernel-wide lock, which costs
		// tens of milliseconds. It goes back to the parent, where it came from.
		if err := write(dir, "tasks", "0"); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, write(filepath.Dir(dir), "tasks", "0")) }()
	}
	return cmd.Start()
}

func (g Group) count(controller, file, name string) int64 {
	if !g.Has(controller) {
		return 0
	}
	for line := range strings.Lines(read(g.Dirs[controller], file)) {
		if value, ok := strings.CutPrefix(line, name); ok {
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
		return g.count(Memory, "memory.events", "oom ") > 0 && g.count(Memory, "memory.events", "oom_kill ") > 0
	}
	const slack = 4 << 20
	peak := max(g.count(Memory, "memory.max_usage_in_bytes", ""), g.count(Memory, "memory.memsw.max_usage_in_bytes", ""))
	return g.count(Memory, "memory.oom_control", "oom_kill ") > 0 && peak+slack >= g.count(Memory, "memory.limit_in_bytes", "")
}

// PeakMemory is the most that the group has used, or zero where the kernel does not say.
func (g Group) PeakMemory() int64 {
	if g.Unified {
		return g.count(Memory, "memory.peak", "")
	}
	return g.count(Memory, "memory.max_usage_in_bytes", "")
}

// OutOfTasks reports whether the group was ever refused a new task.
func (g Group) OutOfTasks() bool { return g.count(PIDs, "pids.events", "max ") > 0 }

// Remove kills what is in the group and deletes it. A missing group is fine.
func (g Group) Remove() error {
	deadline := time.Now().Add(30 * time.Second)
	for _, dir := range g.folders() {
		for pause := 200 * time.Microsecond; ; pause = min(2*pause, 50*time.Millisecond) {
			err := unix.Rmdir(dir)
			if err == nil || errors.Is(err, unix.ENOENT) {
				break
			} else if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
				return &fs.PathError{Op: "remove", Path: dir, Err: err}
			}
			for field := range strings.FieldsSeq(read(dir, "cgroup.procs")) {
				if pid, _ := strconv.Atoi(field); pid > 1 && pid != os.Getpid() {
					_ = unix.Kill(pid, unix.SIGKILL)
				}
			}
			time.Sleep(pause)
		}
	}
	return nil
}
