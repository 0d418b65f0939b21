package verify

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"paddock/internal/backendkit/container"
	"paddock/spec"
)

// A mount is a line of /proc/self/mountinfo.
type mount struct {
	root, target, kind string
	writable           bool
}

// mounts leaves out those that a later one at the same path hides.
func (s *survey) mounts() (all []mount) {
	const most = 2000
	unescape := func(field string) string {
		plain, _ := strconv.Unquote(`"` + strings.ReplaceAll(field, `"`, `\"`) + `"`)
		return plain
	}
	for line := range strings.Lines(s.fact("mounts")) {
		before, after, _ := strings.Cut(line, " - ")
		if f, kind := strings.Fields(before), strings.Fields(after); len(f) > 5 && len(kind) > 0 && len(all) < most {
			m := mount{unescape(f[3]), unescape(f[4]), kind[0], strings.HasPrefix(f[5], "rw")}
			all = append(slices.DeleteFunc(all, func(old mount) bool { return old.target == m.target }), m)
		}
	}
	return all
}

func below(file, dir string) bool {
	dir = path.Clean(dir)
	return file == dir || strings.HasPrefix(file, dir+"/")
}

// own reports whether a mount is one that a runtime makes for a box out of nothing.
func (e *examination) own(m mount) bool {
	switch m.kind {
	case "proc", "devpts", "mqueue":
		return below(m.target, "/proc") && m.target != "/proc/sys" || below(m.target, "/dev")
	case "tmpfs", "dev", "devtmpfs":
		// The host's own /run looks the same, so the place counts too. With /null a runtime masks a file of /proc.
		expected := slices.Contains([]string{"/dev", "/dev/shm", "/sys/fs/cgroup"}, m.target) ||
			slices.ContainsFunc(e.Mounts, func(s spec.Mount) bool { return s.Kind == spec.MountTmpfs && container.MountedAt(s.Target, m.target) })
		return e.boundary == "gvisor" || m.kind == "tmpfs" && (m.root == "/" && expected || m.root == "/null")
	case "sysfs", "cgroup", "cgroup2":
		return e.boundary == "gvisor" || e.boundary == "vm"
	}
	return m.target == "/" || m.target == "/dev/shm"
}

func (e *examination) mounts() verdict {
	var foreign []string
	var sawWritable, sawGuest bool
	for _, m := range e.survey.mounts() {
		sawWritable, sawGuest = sawWritable || m.writable, sawGuest || m.target == container.GuestFolder && !m.writable
		stated := slices.ContainsFunc(e.Mounts, func(s spec.Mount) bool {
			return s.Kind == spec.MountBind && !s.ReadOnly && (below(m.target, s.Target) || container.MountedAt(s.Target, m.target))
		})
		switch {
		case !m.writable, stated:
		case m.target == "/" && e.ReadOnly:
			return failed("the spec makes the root read-only, but it is writable; look for what changes the container's settings")
		case m.target == container.GuestFolder, !e.own(m) && (e.Private == nil || !e.Private(m.target, m.root)):
			foreign = append(foreign, m.target)
		}
	}
	if foreign != nil && e.Private == nil {
		return unknown("the backend does not say whose these writable mounts are: %s", some(foreign))
	} else if foreign != nil {
		return failed("the box can write to mounts from outside that the spec does not give it: %s; look for what changes the container's settings", some(foreign))
	}
	c := broken("the list of mounts lacks the guest's")
	if sawGuest && sawWritable {
		c = worked("the same list has the guest's folder, which is mounted from outside, and tells read-only mounts from writable ones")
	}
	return clean("every writable mount is the sandbox's own, or in its spec", c)
}
