//go:build linux

package embedded

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	oci "github.com/opencontainers/runtime-spec/specs-go"

	"paddock/internal/assets"
	"paddock/internal/backendkit/container"
	"paddock/spec"
)

// hostDirLimit returns the part of the disk limit for each of the host's directories in the image.
// Those directories have overlays of their own, which share a quarter of the limit.
func (b *box) hostDirLimit() int64 {
	return max(diskLimit(b.spec)/4/int64(max(len(b.image.HostDirs), 1)), 4096)
}

// overflowUID is the owner that the host's files have in a box that an ordinary user started.
const overflowUID = 65534

// writesThrough reports whether the box has a mount whose changes reach the host.
func (b *box) writesThrough() bool {
	return slices.ContainsFunc(b.mounts, func(m resolvedMount) bool {
		return m.Kind == spec.MountBind && (!m.ReadOnly || m.sharedBind)
	})
}

func (b *box) ociMounts() []oci.Mount {
	shm := fmt.Sprintf("size=%d", cmp.Or(b.spec.Limits.SharedMemory, 64<<20))
	guestDir := filepath.Join(b.programsDir, assets.GuestDir)
	mounts := []oci.Mount{
		{Destination: "/proc", Type: "proc", Source: "proc"},
		{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"mode=755", "size=65536k"}},
		{Destination: "/dev/pts", Type: "devpts", Source: "devpts"},
		{Destination: "/dev/shm", Type: "tmpfs", Source: "shm", Options: []string{"mode=1777", "nosuid", "noexec", shm}},
		{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: []string{"ro"}},
		{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup", Options: []string{"ro"}},
		{Destination: container.GuestDir, Type: "bind", Source: guestDir, Options: []string{"bind", "ro"}},
	}
	for _, dir := range b.image.HostDirs {
		m := oci.Mount{Destination: dir, Type: "bind", Source: dir, Options: []string{"rbind"}}
		// In a box with a mount that writes through, only the root has an overlay, so a write here would reach the host.
		if b.spec.ReadOnly || b.writesThrough() || rootless() && b.user.UID == overflowUID {
			m.Options = append(m.Options, "ro")
		}
		mounts = append(mounts, m)
	}
	for _, m := range b.mounts {
		mounts = slices.DeleteFunc(mounts, func(old oci.Mount) bool { return old.Destination == m.Target })
		mounts = append(mounts, ociMount(m))
	}
	if !slices.ContainsFunc(mounts, func(m oci.Mount) bool { return m.Destination == "/tmp" }) {
		// gVisor puts an empty /tmp in memory unless the spec mounts something
		// there, and skips a type that it does not know. So /tmp stays on the
		// root file system and under its limit, as with Docker.
		mounts = append(mounts, oci.Mount{Destination: "/tmp", Type: "unmounted", Source: "none"})
	}
	return mounts
}

func ociMount(m resolvedMount) oci.Mount {
	// A bind mount is not recursive, because a mount below a read-only one would stay writable.
	mount := oci.Mount{Destination: m.Target, Type: "bind", Source: m.Source, Options: []string{"bind"}}
	if m.Kind == spec.MountTmpfs {
		mount = oci.Mount{Destination: m.Target, Type: "tmpfs", Source: "tmpfs", Options: slices.Clone(m.Options)}
		// As under Docker, a tmpfs is noexec and nosuid unless its options say otherwise.
		for _, option := range []string{"exec", "suid"} {
			if !slices.Contains(m.Options, option) {
				mount.Options = append(mount.Options, "no"+option)
			}
		}
	}
	// Whichever box starts first opens a shared directory for all, so configure makes that read-only after the boot.
	if m.ReadOnly && !m.sharedBind {
		mount.Options = append(mount.Options, "ro")
	}
	return mount
}
