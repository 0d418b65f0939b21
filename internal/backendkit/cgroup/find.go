//go:build linux

package cgroup

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const mountPoint = "/sys/fs/cgroup"

var controllers = []string{CPU, Memory, PIDs}

// Parent returns a group below which this process may create others. It lacks
// the controllers that the process has no right to, which may be all of them.
func Parent() Group {
	own := map[string]string{} // by controller, and "" for version 2
	memberships, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(memberships)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				own[controller] = fields[2]
			}
		}
	}
	var fs unix.Statfs_t
	if unix.Statfs(mountPoint, &fs) == nil && fs.Type == unix.CGROUP2_SUPER_MAGIC {
		return unifiedParent(filepath.Join(mountPoint, own[""]))
	}
	g := Group{Dirs: map[string]string{}}
	for _, controller := range controllers {
		// A container sees its own group at the top of the mount.
		for _, dir := range []string{filepath.Join(mountPoint, controller, own[controller]), filepath.Join(mountPoint, controller)} {
			if unix.Access(dir, unix.F_OK) != nil {
				continue
			}
			if writable(dir, "tasks") {
				g.Dirs[controller] = dir
			}
			break
		}
	}
	return g
}

func writable(dir, file string) bool {
	return unix.Access(dir, unix.W_OK) == nil && unix.Access(filepath.Join(dir, file), unix.W_OK) == nil
}

// unifiedParent looks upwards, because under version 2 a group that holds
// processes, as ours does, cannot give controllers to its children.
func unifiedParent(own string) Group {
	g := Group{Unified: true, Dirs: map[string]string{}}
	for dir := own; strings.HasPrefix(dir, mountPoint) && writable(dir, "cgroup.procs"); dir = filepath.Dir(dir) {
		// Only the true root lacks a type, and it alone may hold both.
		if read(dir, "cgroup.type") != "" && read(dir, "cgroup.procs") != "" {
			continue
		}
		for _, controller := range controllers {
			enabled := slices.Contains(strings.Fields(read(dir, "cgroup.subtree_control")), controller)
			if enabled || write(dir, "cgroup.subtree_control", "+"+controller) == nil {
				g.Dirs[controller] = dir
			}
		}
		if len(g.Dirs) > 0 {
			break
		}
	}
	return g
}
