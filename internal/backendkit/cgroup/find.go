//go:build linux

package cgroup

import (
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
	own := parseMembership(read("/proc/self", "cgroup"))
	var stat unix.Statfs_t
	if err := unix.Statfs(mountPoint, &stat); err == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC {
		return v2Parent(mountPoint, own[""])
	}
	return v1Parent(mountPoint, own)
}

// parseMembership reads the text of /proc/PID/cgroup. It returns the path of the
// process's group for each controller of version 1, and under "" for version 2.
func parseMembership(text string) map[string]string {
	paths := map[string]string{}
	for line := range strings.Lines(text) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 {
			continue
		}
		for controller := range strings.SplitSeq(fields[1], ",") {
			paths[controller] = fields[2]
		}
	}
	return paths
}

// v1Parent returns the process's own group, with the controllers in which it may create groups.
func v1Parent(mount string, own map[string]string) Group {
	g := Group{Dirs: map[string]string{}}
	for _, controller := range controllers {
		dir := filepath.Join(mount, controller, own[controller])
		if unix.Access(dir, unix.F_OK) != nil {
			// A container sees its own group at the top of the mount.
			dir = filepath.Join(mount, controller)
		}
		if writable(dir, "tasks") {
			g.Dirs[controller] = dir
		}
	}
	return g
}

// v2Parent searches upwards from the process's own group, because under version 2
// a group that holds processes, as that one does, cannot give controllers to its children.
func v2Parent(mount, own string) Group {
	g := Group{Unified: true, Dirs: map[string]string{}}
	for dir := filepath.Join(mount, own); strings.HasPrefix(dir, mount) && writable(dir, "cgroup.procs"); dir = filepath.Dir(dir) {
		// The machine's root group is exempt from that rule. It is the only group without a type.
		if read(dir, "cgroup.type") != "" && read(dir, "cgroup.procs") != "" {
			continue
		}
		for _, controller := range controllers {
			if enableController(dir, controller) == nil {
				g.Dirs[controller] = dir
			}
		}
		if len(g.Dirs) > 0 {
			break
		}
	}
	return g
}

// enableController gives a controller to the children of a group of version 2.
func enableController(dir, controller string) error {
	if slices.Contains(readFields(dir, "cgroup.subtree_control"), controller) {
		return nil
	}
	return write(dir, "cgroup.subtree_control", "+"+controller)
}

// writable reports whether this user may write to both a directory and one file in it.
func writable(dir, file string) bool {
	return unix.Access(dir, unix.W_OK) == nil && unix.Access(filepath.Join(dir, file), unix.W_OK) == nil
}
