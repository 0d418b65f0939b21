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

// volumesFolder cannot be a box's name.
const volumesFolder = ".volumes"

// A resolvedMount is one that gVisor mounts. A volume's Source is the folder on the host for the file that holds it.
type resolvedMount struct {
	spec.Mount
	// sharedFolder marks a bind mount whose file system other mounts in the kernel use too.
	sharedFolder bool
}

// needsOwnMount reports whether a volume must be a file system of its own. One that is
// a box's alone can instead stay on that box's root, where it is under the disk limit.
func needsOwnMount(s *spec.Spec, b *spec.Box, m spec.Mount) bool {
	uses := 0
	for _, other := range s.Boxes {
		for _, used := range other.Mounts {
			if used.Kind == spec.MountVolume && used.Source == m.Source && m.Source != "" {
				uses++
			}
		}
	}
	below := slices.ContainsFunc(b.Mounts, func(other spec.Mount) bool {
		return strings.HasPrefix(m.Target, path.Clean(other.Target)+"/")
	})
	return uses > 1 || below || m.ReadOnly || m.NoCopy || b.ReadOnly
}

// outsideDiskLimit reports whether what is written to a mount does not count against the box's root.
func outsideDiskLimit(s *spec.Spec, b *spec.Box, m spec.Mount) bool {
	return !m.ReadOnly && (m.Kind == spec.MountBind || m.Kind == spec.MountVolume && needsOwnMount(s, b, m))
}

// allMounts adds an anonymous volume for each VOLUME of the image that the spec mounts nothing at.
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

// volumeFolder is for the box's mount of this index.
func (s *sandbox) volumeFolder(b *spec.Box, index int, m spec.Mount) string {
	if m.Source == "" {
		m.Source = fmt.Sprintf(".%s-%d", b.Name, index)
	}
	return filepath.Join(s.dir, volumesFolder, m.Source)
}

// resolveMounts works out what gVisor is to mount, and makes the folders for it.
func (s *sandbox) resolveMounts(b *box, u *upper) error {
	for i, m := range s.allMounts(b.spec) {
		var err error
		switch {
		case m.Kind == spec.MountBind:
			m.Source = filepath.Clean(m.Source)
			if !m.ReadOnly {
				err = container.MakeSource(m.Source)
			}
		case m.Kind == spec.MountTmpfs:
		case needsOwnMount(s.spec, b.spec, m):
			m.Source = s.volumeFolder(b.spec, i, m)
			err = os.MkdirAll(m.Source, 0o700)
		default:
			if _, err := u.folder(m.Target); err != nil {
				return fmt.Errorf("preparing the volume at %s: %w", m.Target, err)
			}
			continue
		}
		if err != nil {
			return fmt.Errorf("preparing the mount at %s: %w", m.Target, err)
		}
		m.Target = path.Clean(m.Target)
		b.resolved = append(b.resolved, resolvedMount{m, isSharedFolder(s.spec, m)})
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
				folder := s.volumeFolder(b, i, m)
				sizes[folder] = max(sizes[folder], diskLimit(b))
			}
		}
	}
	hints := map[string]string{}
	for i, folder := range slices.Sorted(maps.Keys(sizes)) {
		prefix := fmt.Sprintf("dev.gvisor.spec.mount.volume%d.", i)
		hints[prefix+"source"] = folder
		hints[prefix+"type"] = "tmpfs"
		hints[prefix+"share"] = "pod"
		hints[prefix+"options"] = fmt.Sprintf("rw,mode=755,size=%d", sizes[folder])
	}
	return hints
}
