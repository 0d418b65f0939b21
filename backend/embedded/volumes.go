//go:build linux

package embedded

import (
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"paddock/internal/backendkit/container"
	"paddock/spec"
)

// volumesDir is in a sandbox's directory, beside those of its boxes. No box can have this name.
const volumesDir = ".volumes"

// A resolvedMount is a mount as gVisor gets it. For a volume, Source is the directory on the host where gVisor keeps the volume's file.
type resolvedMount struct {
	spec.Mount
	// sharedBind marks a bind mount whose file system other mounts in the kernel use too.
	sharedBind bool
}

// needsOwnMount reports whether a volume must be a file system of its own. A volume that
// only one box uses can instead stay on that box's root, where it is under the disk limit.
func needsOwnMount(s *spec.Spec, b *spec.Box, m spec.Mount) bool {
	uses := 0
	for _, other := range s.Boxes {
		for _, used := range other.Mounts {
			if used.Kind == spec.MountVolume && used.Source == m.Source && m.Source != "" {
				uses++
			}
		}
	}
	nested := slices.ContainsFunc(b.Mounts, func(other spec.Mount) bool {
		return strings.HasPrefix(m.Target, path.Clean(other.Target)+"/")
	})
	return uses > 1 || nested || m.ReadOnly || m.NoCopy || b.ReadOnly
}

// outsideDiskLimit reports whether what is written to a mount does not count against the box's root.
func outsideDiskLimit(s *spec.Spec, b *spec.Box, m spec.Mount) bool {
	return !m.ReadOnly && (m.Kind == spec.MountBind || m.Kind == spec.MountVolume && needsOwnMount(s, b, m))
}

// allMounts returns a box's mounts, and an anonymous volume for each VOLUME of its image that the spec mounts nothing at.
func (p *plan) allMounts(b *spec.Box) []spec.Mount {
	mounts := slices.Clone(b.Mounts)
	for _, target := range slices.Sorted(maps.Keys(p.images[b.Name].Config.Volumes)) {
		target = path.Join("/", target)
		if target != "/" && !slices.ContainsFunc(mounts, func(m spec.Mount) bool { return path.Clean(m.Target) == target }) {
			mounts = append(mounts, spec.Mount{Kind: spec.MountVolume, Target: target})
		}
	}
	return mounts
}

// volumeDir returns the host's directory for a volume. The index is that of m in allMounts, and names an anonymous volume.
func (s *sandbox) volumeDir(b *spec.Box, index int, m spec.Mount) string {
	if m.Source == "" {
		m.Source = fmt.Sprintf(".%s-%d", b.Name, index)
	}
	return filepath.Join(s.dir, volumesDir, m.Source)
}

// resolveMounts works out what gVisor is to mount, and creates the directories for it.
func (s *sandbox) resolveMounts(b *box, u *upper) error {
	for i, m := range s.allMounts(b.spec) {
		var err error
		switch {
		case m.Kind == spec.MountBind:
			m.Source = filepath.Clean(m.Source)
			if !m.ReadOnly {
				err = container.CreateBindSource(m.Source)
			}
		case m.Kind == spec.MountTmpfs:
			// It needs nothing on the host.
		case needsOwnMount(s.spec, b.spec, m):
			m.Source = s.volumeDir(b.spec, i, m)
			err = os.MkdirAll(m.Source, 0o700)
		default:
			// The volume is just a directory on the box's root.
			if _, err := u.addDir(m.Target); err != nil {
				return fmt.Errorf("preparing the volume at %s: %w", m.Target, err)
			}
			continue
		}
		if err != nil {
			return fmt.Errorf("preparing the mount at %s: %w", m.Target, err)
		}
		m.Target = path.Clean(m.Target)
		b.mounts = append(b.mounts, resolvedMount{m, isSharedBind(s.spec, m)})
	}
	return nil
}

// volumeHints returns the annotations that tell a kernel of all its boxes' volumes. Each is then a
// file system inside gVisor, kept in one file on the host, so any user can own files there.
func (s *sandbox) volumeHints(k *kernel) map[string]string {
	sizes := map[string]int64{}
	for _, b := range k.boxes {
		for i, m := range s.allMounts(b) {
			if m.Kind == spec.MountVolume && needsOwnMount(s.spec, b, m) {
				dir := s.volumeDir(b, i, m)
				sizes[dir] = max(sizes[dir], diskLimit(b))
			}
		}
	}
	hints := map[string]string{}
	for i, dir := range slices.Sorted(maps.Keys(sizes)) {
		prefix := fmt.Sprintf("dev.gvisor.spec.mount.volume%d.", i)
		hints[prefix+"source"] = dir
		hints[prefix+"type"] = "tmpfs"
		hints[prefix+"share"] = "pod"
		hints[prefix+"options"] = fmt.Sprintf("rw,mode=755,size=%d", sizes[dir])
	}
	return hints
}
