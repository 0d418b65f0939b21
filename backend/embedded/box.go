//go:build linux

package embedded

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"paddock/backend"
	"paddock/internal/cgroup"
	"paddock/internal/container"
	"paddock/internal/image"
	"paddock/internal/ring"
	"paddock/internal/safe"
	"paddock/spec"
)

// A box is one gVisor kernel, under one "runsc run" process.
type box struct {
	spec               *spec.Box
	image              *image.Image
	id, dir, programs  string
	hostname, home     string
	user               backend.User
	config             backend.Config
	links              []link
	nameFiles          []spec.File
	resolved           []spec.Mount // with volumes turned into bind mounts
	group              cgroup.Group
	alarm              *container.DiskAlarm
	runtime            *os.Process
	ended              chan struct{} // closed once runsc has exited and its output is read
	runtimeEnd         *os.ProcessState
	keepStdin, logPipe *os.File
	goferMemory        *os.File // its statm
	lostGofer          atomic.Bool
	watching           sync.WaitGroup

	mu    sync.Mutex
	logs  *ring.Buffer
	first io.ReadWriteCloser // to the guest that init started, until Guest hands it out
}

func (b *box) Config() backend.Config { return b.config }

// PeakMemory implements ability.Meter. It includes gVisor's own.
func (b *box) PeakMemory(context.Context) int64 { return b.group.PeakMemory() }

func (b *box) Logs(context.Context) ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.logs.Bytes(), nil
}

// boot starts gVisor and waits for the guest's init, which holds the box still
// until the last of its settings are in force.
func (b *box) boot(ctx context.Context) error {
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	b.first = ours
	err = b.launch(theirs)
	theirs.Close()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, b.kill)()
	gate := []byte{0}
	if _, err := ours.Read(gate); err != nil {
		return b.bootFailure(ctx)
	}
	if err := b.watchGofer(); err != nil {
		return err
	}
	if n := b.spec.Limits.Processes; n > 0 {
		// RLIMIT_NPROC counts each user apart, and root can become any of them.
		if err := b.control(ctx, nil, "write-control", b.id, "pids", "/"+b.id, "pids.max", strconv.FormatInt(n+container.GuestRoom, 10)); err != nil {
			return fmt.Errorf("setting the process limit: %w", err)
		}
	}
	if b.spec.ReadOnly {
		// gVisor's own read-only root has no layer for /etc/hosts and mount points.
		seal := b.process(backend.User{}, "seal", "/")
		admin := []string{"CAP_SYS_ADMIN"}
		seal.Capabilities.Bounding, seal.Capabilities.Effective, seal.Capabilities.Permitted = admin, admin, admin
		if err := b.exec(ctx, seal, nil); err != nil {
			return fmt.Errorf("making the root read-only: %w", err)
		}
	}
	_, err = ours.Write(gate)
	return err
}

func (b *box) bootFailure(ctx context.Context) error {
	select {
	case <-b.ended:
	case <-ctx.Done():
		return ctx.Err()
	}
	if b.group.OutOfMemory() {
		return errors.New("gVisor ran out of memory while starting; raise mem_limit")
	}
	logs, _ := b.Logs(ctx)
	return fmt.Errorf("gVisor did not start; \"paddock doctor\" checks this machine\n%s", safe.Tail(append(logs, b.panicked()...)))
}

// launch starts runsc, which dies with this process, as gVisor does with runsc.
func (b *box) launch(channel *os.File) error {
	folder, err := os.Open(b.dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	cmd := b.runsc(context.Background(), folder, "--debug-log="+filepath.Join(b.dir, runLog), "--debug-command=run",
		"--panic-log="+filepath.Join(b.dir, panicLog), "run", "--bundle="+b.dir, "--pass-fd=4:3", b.id)
	cmd.ExtraFiles = append(cmd.ExtraFiles, channel)
	var output *os.File
	if b.logPipe, output, err = os.Pipe(); err != nil {
		return err
	}
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	// Always a pipe: a box must not hold a descriptor of the host's /dev/null.
	input, keep, err := os.Pipe()
	if err != nil {
		return err
	}
	defer input.Close()
	if cmd.Stdin, b.keepStdin = input, keep; !b.spec.OpenStdin && !b.spec.Terminal {
		keep.Close()
	}
	var ports, theirs *os.File
	if len(b.links) > 0 {
		if ports, theirs, err = b.plugged(cmd); err != nil {
			return err
		}
		defer ports.Close()
	}
	started := make(chan error)
	go b.supervise(cmd, started)
	err = <-started
	if theirs.Close(); err != nil || ports == nil {
		return err
	}
	return b.attach(ports)
}

func (b *box) supervise(cmd *exec.Cmd, started chan<- error) {
	// The parent-death signal comes when the starting thread ends, so the
	// thread stays with this goroutine for as long as runsc runs.
	runtime.LockOSThread()
	err := b.group.Start(cmd)
	if cmd.Process == nil {
		started <- err
		return
	}
	b.runtime, b.ended = cmd.Process, make(chan struct{})
	started <- err
	var reading sync.WaitGroup
	reading.Go(b.collectLogs)
	_ = cmd.Wait()
	reading.Wait()
	b.runtimeEnd = cmd.ProcessState
	close(b.ended)
	if err == nil {
		runtime.UnlockOSThread()
	}
}

// collectLogs ends when every process of gVisor's that holds the pipe has.
func (b *box) collectLogs() {
	defer b.logPipe.Close()
	buf := make([]byte, 8<<10)
	for {
		n, err := b.logPipe.Read(buf)
		if err != nil {
			return
		}
		b.mu.Lock()
		_, _ = b.logs.Write(buf[:n])
		b.mu.Unlock()
	}
}

func (b *box) kill() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.first != nil {
		b.first.Close()
	}
	b.keepStdin.Close()
	if b.runtime != nil {
		_ = b.runtime.Kill()
	} else {
		b.logPipe.Close()
	}
}

func (b *box) panicked() []byte {
	f, err := os.Open(filepath.Join(b.dir, panicLog))
	if err != nil {
		return nil
	}
	defer f.Close()
	text, _ := io.ReadAll(io.LimitReader(f, 512))
	return text
}

// runsc's exit code cannot tell "exit 137" from SIGKILL, but its log can.
var waitStatus = regexp.MustCompile(`(?m)\] Exiting with status: (\d+)$`)

func (b *box) Wait(ctx context.Context) (backend.Exit, error) { return b.alarm.Wait(ctx, b.wait) }

func (b *box) wait(ctx context.Context) (backend.Exit, error) {
	select {
	case <-b.ended:
	case <-ctx.Done():
		return backend.Exit{}, ctx.Err()
	}
	cause := errors.New("gVisor was ended from outside (" + b.runtimeEnd.String() + ")")
	log, _ := os.ReadFile(filepath.Join(b.dir, runLog))
	if b.lostGofer.Load() {
		cause = errNoGofer
	} else if text := b.panicked(); len(text) > 0 {
		cause = errors.New("gVisor crashed: " + safe.Line(string(text)))
	} else if m := waitStatus.FindSubmatch(log); m != nil {
		raw, _ := strconv.Atoi(string(m[1]))
		// Nothing in a box can send SIGKILL to its first process.
		if status := syscall.WaitStatus(raw); status.Signal() != syscall.SIGKILL {
			code := b.runtimeEnd.ExitCode()
			return backend.Exit{Code: code, OutOfMemory: code == 137 && b.group.OutOfMemory()}, nil
		}
	}
	// At its own limits a box takes its kernel down with it.
	if oom := b.group.OutOfMemory(); oom || b.group.OutOfTasks() {
		return backend.Exit{Code: 137, OutOfMemory: oom}, nil
	}
	return backend.Exit{}, cause
}
