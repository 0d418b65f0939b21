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

// hostFolderLimit is each host folder's part of the disk limit. They have
// overlays of their own, and share a quarter of it.
func (b *box) hostFolderLimit() int64 {
	return max(diskLimit(b.spec)/4/int64(max(len(b.image.HostFolders), 1)), 4096)
}

// overflowUID is who owns the host's files, as an ordinary user's box sees them.
const overflowUID = 65534

// writesThrough reports whether the box has a mount whose changes reach the host.
func (b *box) writesThrough() bool {
	return slices.ContainsFunc(b.resolved, func(m resolvedMount) bool { return m.Kind == spec.MountBind && (!m.ReadOnly || m.sharedFolder) })
}

func (b *box) mounts() []oci.Mount {
	shm := fmt.Sprintf("size=%d", cmp.Or(b.spec.Limits.SharedMemory, 64<<20))
	mounts := []oci.Mount{
		{Destination: "/proc", Type: "proc", Source: "proc"},
		{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"mode=755", "size=65536k"}},
		{Destination: "/dev/pts", Type: "devpts", Source: "devpts"},
		{Destination: "/dev/shm", Type: "tmpfs", Source: "shm", Options: []string{"mode=1777", "nosuid", "noexec", shm}},
		{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: []string{"ro"}},
		{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup", Options: []string{"ro"}},
		{Destination: container.GuestFolder, Type: "bind", Source: filepath.Join(b.programs, assets.GuestFolder), Options: []string{"bind", "ro"}},
	}
	for _, folder := range b.image.HostFolders {
		m := oci.Mount{Destination: folder, Type: "bind", Source: folder, Options: []string{"rbind"}}
		if b.spec.ReadOnly || b.writesThrough() || rootless() && b.user.UID == overflowUID {
			m.Options = append(m.Options, "ro")
		}
		mounts = append(mounts, m)
	}
	for _, m := range b.resolved {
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
	// Not recursive: a mount below a read-only one would stay writable.
	made := oci.Mount{Destination: m.Target, Type: "bind", Source: m.Source, Options: []string{"bind"}}
	if m.Kind == spec.MountTmpfs {
		made.Type, made.Source, made.Options = "tmpfs", "tmpfs", slices.Clone(m.Options)
		for _, closed := range []string{"noexec", "nosuid"} { // Docker's defaults
			if !slices.Contains(m.Options, closed[2:]) {
				made.Options = append(made.Options, closed)
			}
		}
	}
	// Whichever box starts first opens a shared folder for all, so it is made read-only after the boot.
	if m.ReadOnly && !m.sharedFolder {
		made.Options = append(made.Options, "ro")
	}
	return made
}
