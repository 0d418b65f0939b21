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

// runsc returns a command that runs gVisor's runtime for this box, with none of this process's environment.
// The caller keeps kernelDir open until the command has started.
func (b *box) runsc(kernelDir *os.File, args ...string) *exec.Cmd {
	flags := []string{
		// The kernel's directory is named by its descriptor. The path of a socket
		// there must fit in 108 bytes, or runsc puts the socket somewhere shared.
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
		// With these, the box's capabilities and no-new-privileges decide what it may do.
		"--allow-suid",
		"--net-raw",
	}
	// One setting covers all mounts other than the root: either each has a private overlay, or none has.
	if b.writesThrough() {
		flags = append(flags, "--overlay2=root:dir="+b.dir)
	} else {
		flags = append(flags, fmt.Sprintf("--overlay2=all:dir=%s,size=%d", b.dir, b.hostDirLimit()))
	}
	if !slices.ContainsFunc(b.mounts, func(m resolvedMount) bool { return m.Kind == spec.MountBind }) {
		// Nothing outside the box changes its mounts, so gVisor may cache them.
		flags = append(flags, "--file-access-mounts=exclusive")
	}
	if rootless() {
		flags = append(flags, "--rootless")
	}
	program := filepath.Join(b.programsDir, assets.Runsc)
	cmd := exec.Command(program, append(flags, args...)...) //nolint:noctx // it ends with its kernel
	cmd.ExtraFiles = []*os.File{kernelDir}
	// The path of gVisor's other programs is relative, because the user nobody cannot pass through root's home.
	cmd.Dir = b.programsDir
	cmd.Env = []string{"GVISOR_SIDECAR_BINARIES_DIR=" + assets.SidecarDir}
	// runsc gets a session of its own, so that Ctrl-C reaches only this process.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	return cmd
}
