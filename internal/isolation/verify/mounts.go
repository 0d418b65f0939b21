package verify

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"paddock/internal/backendkit/container"
	"paddock/spec"
)

const maxMounts = 2000

// A mount is a line of /proc/self/mountinfo.
type mount struct {
	root, target, fsType string
	writable             bool
}

// mounts returns the surveyed mounts, except those that a later one at the same path hides.
func (s *survey) mounts() (all []mount) {
	for line := range strings.Lines(s.fact("mounts")) {
		m, ok := parseMount(line)
		if !ok || len(all) >= maxMounts {
			continue
		}
		all = slices.DeleteFunc(all, func(earlier mount) bool { return earlier.target == m.target })
		all = append(all, m)
	}
	return all
}

func parseMount(line string) (mount, bool) {
	before, after, _ := strings.Cut(line, " - ")
	fields := strings.Fields(before)
	fsType := firstOrEmpty(strings.Fields(after))
	if len(fields) < 6 || fsType == "" {
		return mount{}, false
	}
	return mount{
		root:     unescapePath(fields[3]),
		target:   unescapePath(fields[4]),
		fsType:   fsType,
		writable: strings.HasPrefix(fields[5], "rw"),
	}, true
}

// unescapePath decodes the octal escapes of mountinfo. It returns "" for a malformed path.
func unescapePath(field string) string {
	plain, _ := strconv.Unquote(`"` + strings.ReplaceAll(field, `"`, `\"`) + `"`)
	return plain
}

// within reports whether file is dir or is below it.
func within(file, dir string) bool {
	dir = path.Clean(dir)
	return file == dir || strings.HasPrefix(file, dir+"/")
}

func (e *evidence) judgeMounts() verdict {
	var foreign []string
	var sawWritable, sawGuest bool
	for _, m := range e.survey.mounts() {
		if !m.writable {
			sawGuest = sawGuest || m.target == container.GuestDir
			continue
		}
		sawWritable = true
		switch {
		case e.isWritableBind(m):
		case m.target == "/" && e.ReadOnly:
			return failed("the spec makes the root read-only, but it is writable; %s", settingsAdvice)
		case m.target == container.GuestDir, !e.isRuntimeMount(m) && !e.isPrivate(m):
			foreign = append(foreign, m.target)
		}
	}
	switch {
	case len(foreign) > 0 && e.Private == nil:
		return inconclusive("the backend does not say whose these writable mounts are: %s", firstFew(foreign))
	case len(foreign) > 0:
		return failed("the box can write to mounts from outside that the spec does not give it: %s; %s", firstFew(foreign), settingsAdvice)
	}
	c := broken("the list of mounts lacks the guest's")
	if sawGuest && sawWritable {
		c = worked("the same list has the guest's folder, which is mounted from outside, and tells read-only mounts from writable ones")
	}
	return clean("every writable mount is the sandbox's own, or in its spec", c)
}

// isWritableBind reports whether a mount is part of a writable bind mount that the spec asks for.
func (e *evidence) isWritableBind(m mount) bool {
	return slices.ContainsFunc(e.Mounts, func(s spec.Mount) bool {
		return s.Kind == spec.MountBind && !s.ReadOnly && (within(m.target, s.Target) || container.MountedAt(s.Target, m.target))
	})
}

// isPrivate reports whether the backend says that what is written to a mount stays in the sandbox.
func (e *evidence) isPrivate(m mount) bool { return e.Private != nil && e.Private(m.target, m.root) }

// isRuntimeMount reports whether a mount is one that a runtime makes for a box out of nothing.
func (e *evidence) isRuntimeMount(m mount) bool {
	switch m.fsType {
	case "proc", "devpts", "mqueue":
		return within(m.target, "/proc") && m.target != "/proc/sys" || within(m.target, "/dev")
	case "tmpfs":
		// The host's own /run looks like a new tmpfs, so the target counts too. A runtime masks a file of /proc with /null.
		return e.boundary == boundaryGVisor || m.root == "/" && e.expectsTmpfs(m.target) || m.root == "/null"
	case "dev", "devtmpfs":
		return e.boundary == boundaryGVisor
	case "sysfs", "cgroup", "cgroup2":
		return e.boundary.ownKernel()
	}
	return m.target == "/" || m.target == "/dev/shm"
}

func (e *evidence) expectsTmpfs(target string) bool {
	if target == "/dev" || target == "/dev/shm" || target == "/sys/fs/cgroup" {
		return true
	}
	return slices.ContainsFunc(e.Mounts, func(s spec.Mount) bool {
		return s.Kind == spec.MountTmpfs && container.MountedAt(s.Target, target)
	})
}
