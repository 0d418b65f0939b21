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

// A kernel is one gVisor, under one "runsc run" process. It holds one box, or
// several that share a volume or a network. It outlives their processes, and
// with that keeps their files.
type kernel struct {
	boxes []*spec.Box
	// starting is held while a box starts, since the first one boots the kernel.
	starting sync.Mutex
	failure  error // of a start, which dooms the boxes that come after

	// These are set by the first box.
	id, dir string
	group   cgroup.Group
	sentry  *hostProcess
	runsc   *os.Process
	ended   chan struct{} // closed once runsc has exited
	exit    *os.ProcessState
}

// kernelMemory is what the host's control group allows beyond the boxes' limits. gVisor
// enforces those itself, so this is a backstop. It leaves room for gVisor's own memory and for
// one system call, which can fill 2 GiB before a signal stops it.
const kernelMemory = 3 << 30

func (k *kernel) shared() bool { return len(k.boxes) > 1 }

// hostLimits bounds all of the kernel's boxes together. One box without a limit lifts it.
func (k *kernel) hostLimits() cgroup.Limits {
	limits := cgroup.Limits{Memory: kernelMemory}
	var processes int64
	allLimitCPU, allLimitProcesses := true, true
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

// launch starts the runsc that boots the kernel. It dies with this process, as gVisor does with it.
func (k *kernel) launch(cmd *exec.Cmd) error {
	started := make(chan error)
	go func() {
		// The parent-death signal comes when the starting thread ends, so the
		// thread stays with this goroutine for as long as runsc runs.
		runtime.LockOSThread()
		err := k.group.Start(cmd)
		if cmd.Process == nil {
			started <- err
			return
		}
		k.runsc, k.ended = cmd.Process, make(chan struct{})
		started <- err
		_ = cmd.Wait()
		k.exit = cmd.ProcessState
		close(k.ended)
		if err == nil {
			runtime.UnlockOSThread()
		}
	}()
	return <-started
}

// join runs the runsc that adds a further box to the kernel, and waits for it.
func (k *kernel) join(cmd *exec.Cmd) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := k.group.Start(cmd)
		if cmd.Process != nil {
			done <- errors.Join(err, cmd.Wait())
		} else {
			done <- err
		}
		if err == nil {
			runtime.UnlockOSThread()
		}
	}()
	return <-done
}

func (k *kernel) kill() {
	if k.runsc != nil {
		_ = k.runsc.Kill()
	}
}

func (k *kernel) panicked() []byte {
	f, err := os.Open(filepath.Join(k.dir, panicLog))
	if err != nil {
		return nil
	}
	defer f.Close()
	text, _ := io.ReadAll(io.LimitReader(f, 512))
	return text
}

// errExhausted means that the kernel passed the backstop of its control group, which only its boxes can cause.
var errExhausted = errors.New("gVisor ran out of memory or threads")

func (k *kernel) hasEnded() bool {
	select {
	case <-k.ended:
		return true
	default:
		return false
	}
}

// endingTime is how long runsc's exit may trail the end of its kernel.
const endingTime = 10 * time.Second

// cause explains a failed call: by why the kernel ended or, if it lives on, by the failure itself.
func (k *kernel) cause(ctx context.Context, failure error) error {
	select {
	case <-k.ended:
	case <-time.After(endingTime):
		return failure
	case <-ctx.Done():
		return ctx.Err()
	}
	if k.group.OutOfMemory() || k.group.OutOfTasks() {
		return errExhausted
	} else if text := k.panicked(); len(text) > 0 {
		return errors.New("gVisor crashed: " + termsafe.Line(string(text)))
	}
	return fmt.Errorf("gVisor was ended from outside (%s)", k.exit)
}
