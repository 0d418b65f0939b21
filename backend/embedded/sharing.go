//go:build linux

package embedded

import (
	"path/filepath"
	"slices"
	"strings"

	"paddock/spec"
)

// assignKernels returns the kernel of each box, by its name. Locks, sockets and
// file watches work only within one kernel, so boxes that share a volume, a
// writable folder or a network stack get the same one.
func assignKernels(s *spec.Spec) map[string]*kernel {
	kernels := map[string]*kernel{}
	users := map[string]string{} // a box that uses each shared thing
	for i := range s.Boxes {
		b := &s.Boxes[i]
		kernels[b.Name] = &kernel{boxes: []*spec.Box{b}}
		for _, thing := range sharedThings(s, b) {
			if other, used := users[thing]; used {
				mergeKernels(kernels, other, b.Name)
			}
			users[thing] = b.Name
		}
	}
	return kernels
}

func mergeKernels(kernels map[string]*kernel, one, other string) {
	into, from := kernels[one], kernels[other]
	if into == from {
		return
	}
	into.boxes = append(into.boxes, from.boxes...)
	for _, b := range from.boxes {
		kernels[b.Name] = into
	}
}

func sharedThings(s *spec.Spec, b *spec.Box) []string {
	things := []string{"network " + networkOwner(s, b).Name}
	for _, m := range b.Mounts {
		if m.Kind == spec.MountVolume && m.Source != "" {
			things = append(things, "volume "+m.Source)
		} else if isSharedFolder(s, m) {
			things = append(things, "folder "+filepath.Clean(m.Source))
		}
	}
	return things
}

// networkOwner returns the box whose network stack b uses, which is b itself without "network_mode: service:NAME".
func networkOwner(s *spec.Spec, b *spec.Box) *spec.Box {
	for range s.Boxes {
		name, shares := strings.CutPrefix(b.NetworkMode, "service:")
		if !shares || s.Box(name) == nil {
			break
		}
		b = s.Box(name)
	}
	return b
}

// isSharedFolder reports whether m is a bind mount whose source is mounted more than once, and may be written to.
func isSharedFolder(s *spec.Spec, m spec.Mount) bool {
	if m.Kind != spec.MountBind {
		return false
	}
	var same []spec.Mount
	for _, b := range s.Boxes {
		for _, other := range b.Mounts {
			if other.Kind == spec.MountBind && filepath.Clean(other.Source) == filepath.Clean(m.Source) {
				same = append(same, other)
			}
		}
	}
	return len(same) > 1 && slices.ContainsFunc(same, func(m spec.Mount) bool { return !m.ReadOnly })
}
