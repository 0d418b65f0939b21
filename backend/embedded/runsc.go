//go:build linux

package embedded

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"paddock/internal/assets"
	"paddock/spec"
)

// runsc returns a call of the runtime for this box, with none of our environment.
// The caller keeps folder, which is the kernel's, open until the call has started.
func (b *box) runsc(folder *os.File, args ...string) *exec.Cmd {
	flags := []string{
		// The kernel's folder by a short name: a socket there must fit in 108
		// bytes, or runsc puts it somewhere shared.
		"--root=/proc/self/fd/3",
		// Interfaces are added once the box has booted.
		"--network=none",
		"--allow-packet-socket-write",
		"--gofer-network-namespace=new",
		"--ignore-cgroups",
		"--in-sandbox-cgroup=v2",
		"--host-settings=ignore",
		// Without directfs, gVisor's kernel runs as nobody and can open no host file.
		"--directfs=false",
		"--allow-rootfs-tar-annotation",
		"--signal-unkillable-policy=linux",
		// These leave it to the box's capabilities and no-new-privileges.
		"--allow-suid",
		"--net-raw",
	}
	// One setting covers every mount: a private layer on each, or on none.
	if b.writesThrough() {
		flags = append(flags, "--overlay2=root:dir="+b.dir)
	} else {
		flags = append(flags, fmt.Sprintf("--overlay2=all:dir=%s,size=%d", b.dir, b.hostFolderLimit()))
	}
	if !slices.ContainsFunc(b.resolved, func(m resolvedMount) bool { return m.Kind == spec.MountBind }) {
		flags = append(flags, "--file-access-mounts=exclusive") // nothing else changes them, so cache
	}
	if rootless() {
		flags = append(flags, "--rootless")
	}
	cmd := exec.Command(filepath.Join(b.programs, assets.Runsc), append(flags, args...)...) //nolint:noctx // it ends with its kernel
	cmd.ExtraFiles = []*os.File{folder}
	// A relative path, because the user nobody cannot pass through root's home.
	cmd.Dir, cmd.Env = b.programs, []string{"GVISOR_SIDECAR_BINARIES_DIR=" + assets.SidecarFolder}
	// In a session of its own, so that Ctrl-C reaches only us.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	return cmd
}
