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
	"runtime"
	"sync"
	"time"

	"paddock/internal/backendkit/cgroup"
	"paddock/internal/backendkit/container"
	"paddock/internal/util/termsafe"
	"paddock/spec"
)

// A kernel is one instance of gVisor, under one "runsc run" process. It holds one box, or several
// that share a volume or a network stack. It outlives their processes, and so keeps their files.
type kernel struct {
	boxes []*spec.Box
	// starting is held while a box starts, since the first one boots the kernel.
	starting sync.Mutex
	// startErr is the error of a failed start. The boxes that start later fail with it too.
	startErr error

	// These are set by the first box.
	id, dir string
	group   cgroup.Group
	sentry  *hostProcess // the process that is gVisor's kernel proper
	runsc   *exec.Cmd
	ended   <-chan struct{} // closed once runsc has exited
}

// kernelMemory is what the host's control group allows beyond the boxes' limits. gVisor
// enforces those itself, so this is a backstop. It leaves room for gVisor's own memory and for
// one system call, which can fill 2 GiB before a signal stops it.
const kernelMemory = 3 << 30

func (k *kernel) shared() bool { return len(k.boxes) > 1 }

// hostLimits returns the limits for all of the kernel's boxes together. If one box lacks a limit, so does the kernel.
func (k *kernel) hostLimits() cgroup.Limits {
	limits := cgroup.Limits{Memory: kernelMemory}
	var processes int64
	allLimitCPU := true
	allLimitProcesses := true
	for _, b := range k.boxes {
		limits.Memory += memoryLimit(b)
		limits.CPUs += b.Limits.CPUs
		limits.Shares += b.Limits.CPUShares
		processes += processLimit(b)
		allLimitCPU = allLimitCPU && b.Limits.CPUs > 0
		allLimitProcesses = allLimitProcesses && processLimit(b) > 0
	}
	if !allLimitCPU {
		limits.CPUs = 0
	}
	if allLimitProcesses {
		limits.Tasks = container.GVisorTasks(processes, runtime.NumCPU())
	}
	return limits
}

// startInGroup starts cmd in the kernel's control group, and returns a channel that is closed
// once cmd has exited. The channel is nil if cmd did not start. If it did, there may still be an error.
func (k *kernel) startInGroup(cmd *exec.Cmd) (<-chan struct{}, error) {
	started := make(chan error)
	exited := make(chan struct{})
	// The parent-death signal is sent when the thread that started cmd ends,
	// so this goroutine keeps its thread for as long as cmd runs.
	cgroup.GoOnThread(func() (threadIsReusable bool) {
		err := k.group.Start(cmd)
		running := cmd.Process != nil
		started <- err
		if running {
			_ = cmd.Wait() // callers read cmd.ProcessState
			close(exited)
		}
		// After an error the thread may still be in the group.
		return err == nil
	})
	err := <-started
	if cmd.Process == nil {
		return nil, err
	}
	return exited, err
}

// boot starts the runsc that boots the kernel. That runsc dies with this process, and gVisor dies with it.
func (k *kernel) boot(cmd *exec.Cmd) error {
	exited, err := k.startInGroup(cmd)
	if exited != nil {
		k.runsc = cmd
		k.ended = exited
	}
	return err
}

// addBox runs the runsc that adds a further box to the kernel, and waits for it.
func (k *kernel) addBox(cmd *exec.Cmd) error {
	exited, err := k.startInGroup(cmd)
	if exited != nil {
		<-exited
	}
	if err != nil {
		return err
	}
	if state := cmd.ProcessState; state == nil || !state.Success() {
		return fmt.Errorf("runsc failed: %s", state)
	}
	return nil
}

func (k *kernel) kill() {
	if k.runsc != nil {
		_ = k.runsc.Process.Kill()
	}
}

// panicMessage returns the start of what gVisor wrote as it crashed, or nothing if it has not crashed.
func (k *kernel) panicMessage() []byte {
	f, err := os.Open(filepath.Join(k.dir, panicLog))
	if err != nil {
		return nil
	}
	defer f.Close()
	text, _ := io.ReadAll(io.LimitReader(f, 512))
	return text
}

// errExhausted means that the kernel exceeded the backstop of its control group, which only its boxes can cause.
var errExhausted = errors.New("gVisor ran out of memory or threads")

func (k *kernel) hasEnded() bool {
	select {
	case <-k.ended:
		return true
	default:
		return false
	}
}

// runscExitTimeout is how long after the end of its kernel runsc may take to exit.
const runscExitTimeout = 10 * time.Second

// failureCause explains a failed call. It returns why the kernel ended or, if the kernel lives on, the failure itself.
func (k *kernel) failureCause(ctx context.Context, failure error) error {
	select {
	case <-k.ended:
	case <-time.After(runscExitTimeout):
		return failure
	case <-ctx.Done():
		return ctx.Err()
	}
	if k.group.OutOfMemory() || k.group.OutOfTasks() {
		return errExhausted
	}
	if text := k.panicMessage(); len(text) > 0 {
		return errors.New("gVisor crashed: " + termsafe.Line(string(text)))
	}
	return fmt.Errorf("gVisor was ended from outside (%s)", k.runsc.ProcessState)
}
