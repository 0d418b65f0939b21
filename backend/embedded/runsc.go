//go:build linux

package embedded

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"paddock/backend"
	"paddock/internal/assets"
	"paddock/internal/safe"
	"paddock/internal/state"
	"paddock/spec"
)

// runsc returns a call of the runtime for this box, with none of our environment.
// The caller keeps folder, which is the box's, open until the call has started.
func (b *box) runsc(ctx context.Context, folder *os.File, args ...string) *exec.Cmd {
	flags := []string{
		// The box's folder by a short name: a socket there must fit in 108
		// bytes, or runsc puts it somewhere shared.
		"--root=/proc/self/fd/3",
		"--network=none",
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
	if !slices.ContainsFunc(b.resolved, func(m spec.Mount) bool { return m.Kind == spec.MountBind }) {
		flags = append(flags, "--file-access-mounts=exclusive") // nothing else changes them, so cache
	}
	if rootless() {
		flags = append(flags, "--rootless")
	}
	cmd := exec.CommandContext(ctx, filepath.Join(b.programs, assets.Runsc), append(flags, args...)...)
	cmd.ExtraFiles = []*os.File{folder}
	// A relative path, because the user nobody cannot pass through root's home.
	cmd.Dir, cmd.Env = b.programs, []string{"GVISOR_SIDECAR_BINARIES_DIR=" + assets.SidecarFolder}
	// In a session of its own, so that Ctrl-C reaches only us.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	return cmd
}

// control runs a short runsc command on the running box.
func (b *box) control(ctx context.Context, stream *os.File, args ...string) error {
	folder, err := os.Open(b.dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	// A pipe that is read afterwards: a detached process keeps its end open.
	complaints, stderr, err := os.Pipe()
	if err != nil {
		return err
	}
	defer complaints.Close()
	cmd := b.runsc(ctx, folder, args...)
	cmd.SysProcAttr.Pdeathsig = 0
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stderr, stderr, stderr
	if stream != nil {
		cmd.Stdin, cmd.Stdout = stream, stream
	}
	err = cmd.Run()
	stderr.Close()
	if err == nil {
		return nil
	}
	defer context.AfterFunc(ctx, func() { complaints.Close() })()
	text := make([]byte, 1024)
	n, _ := complaints.Read(text)
	return fmt.Errorf("runsc %s: %w: %s", args[0], err, safe.Line(string(text[:n])))
}

// exec runs p in the box: to its end, or in the background on a stream.
func (b *box) exec(ctx context.Context, p *oci.Process, stream *os.File) error {
	name := "process-" + state.NewID() + ".json"
	if err := b.writeJSON(name, p); err != nil {
		return err
	}
	defer os.Remove(filepath.Join(b.dir, name))
	return b.control(ctx, stream, "exec", fmt.Sprintf("--detach=%t", stream != nil), "--process="+filepath.Join(b.dir, name), b.id)
}

func (b *box) Guest(ctx context.Context, user *backend.User, args ...string) (io.ReadWriteCloser, error) {
	if err := b.checkGofer(); err != nil {
		return nil, err
	}
	if user == nil {
		b.mu.Lock()
		first := b.first
		b.first = nil
		b.mu.Unlock()
		if first != nil && args[0] == "serve" {
			return b.alarm.Guard(guardedStream{first, b}), nil
		} else if first != nil {
			first.Close()
		}
		user = &b.user
	}
	if args[0] == "serve" {
		args = []string{"orphan"} // or killing the guest could end the box, as if from outside
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	if err := b.exec(ctx, b.process(*user, args...), theirs); err != nil {
		ours.Close()
		return nil, err
	}
	return b.alarm.Guard(guardedStream{ours, b}), nil
}

func socketPair() (ours, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	for _, fd := range pair {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 1<<20)
	}
	_ = unix.SetNonblock(pair[0], true)
	return os.NewFile(uintptr(pair[0]), "guest"), os.NewFile(uintptr(pair[1]), "host"), nil
}
