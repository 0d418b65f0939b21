package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"paddock/backend"
	"paddock/backend/proxmox/internal/pve"
	"paddock/internal/util/termsafe"
)

// An agent is the qemu-guest-agent of one VM. Nothing that it says can be trusted.
type agent struct {
	*machine
	place place
	// drive is the VM's CD drive for us, and program the disc that starts in it.
	drive    string
	program  *disc
	driving  *semaphore.Weighted // held while the drive is in use
	noDrive  atomic.Bool         // the guest does not see discs
	repairs  *semaphore.Weighted
	transfer atomic.Int64

	// pace is about how long the guest program takes for a short request.
	pace atomic.Int64
	// paused is odd while a snapshot has the VM, and rises at its start and end.
	paused atomic.Int64

	mu            sync.Mutex
	silent, heard time.Time // the first and the latest failure in a row
}

// An outcome is what became of a program that the agent ran.
type outcome struct {
	Exited, ExitCode, Signal pve.Number
	Out                      string `json:"out-data"`
	Err                      string `json:"err-data"`
}

func (o outcome) failure() error {
	if o.ExitCode == 0 && o.Signal == 0 {
		return nil
	}
	return fmt.Errorf("exit code %d: %s", max(o.ExitCode, o.Signal), termsafe.Line(o.Err))
}

// errStillRunning says that the agent answered until the time was up.
var errStillRunning = errors.New("the program in the VM did not end in time")

// run runs a program with ASCII arguments and input. After an error it may or may not have run.
func (a *agent) run(ctx context.Context, input string, args ...string) (result outcome, err error) {
	params, begun := pve.Params{"command": args}, time.Now()
	if input != "" {
		params["input-data"] = input
	}
	var started struct{ PID pve.Number }
	if err := a.server.api.Once(ctx, http.MethodPost, a.path()+"/agent/exec", params, &started); err != nil {
		return result, err
	}
	// There is no way to wait for a program, so the first look comes when a short one is about done.
	pace, sent := time.Duration(a.pace.Load()), time.Now()
	for looks, pause := 1, pace; pve.Sleep(ctx, pause); looks++ {
		if err = a.server.api.Once(ctx, http.MethodGet, a.path()+"/agent/exec-status", pve.Params{"pid": started.PID}, &result); err != nil {
			if ctx.Err() == nil || looks == 1 {
				return result, err
			}
		} else if result.Exited != 0 {
			a.adjust(pace, looks, time.Since(sent))
			return result, nil
		}
		pause = min(max(time.Since(begun)*2/3, 20*time.Millisecond), 500*time.Millisecond)
	}
	return result, errStillRunning
}

// adjust moves the first look towards the median time of the programs that take under a second.
func (a *agent) adjust(pace time.Duration, looks int, took time.Duration) {
	if looks == 1 {
		a.pace.Store(int64(pace - pace/8))
	} else if took < time.Second {
		a.pace.Store(int64(pace + pace/7 + time.Millisecond))
	}
}

// insist is run for what is safe to repeat, and must succeed. It returns the output.
func (a *agent) insist(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, outage)
	defer cancel()
	for begun := time.Now(); ; {
		result, err := a.run(ctx, "", args...)
		if err == nil {
			return result.Out, result.failure()
		} else if cannotRun(err) || pve.Status(err) == http.StatusForbidden || time.Since(begun) > a.server.settings.silenceTime || !pve.Pause(ctx, begun) {
			return "", err
		}
	}
}

// cannotRun reports whether the agent works, and could not start the program.
func cannotRun(err error) bool {
	return pve.Says(err, "failed to execute", "has been disabled", "not allowed")
}

// await waits for the agent of a VM that has just started.
func (a *agent) await(ctx context.Context, limit time.Duration) error {
	for begun := time.Now(); ; {
		err := a.server.api.Do(ctx, http.MethodPost, a.path()+"/agent/ping", nil, nil)
		switch {
		case pve.Status(err) != http.StatusInternalServerError || pve.Missing(err):
			return err
		case pve.Says(err, fmt.Sprintf("vm %d is not running", a.id), fmt.Sprintf("vm %d not running", a.id)):
			return fmt.Errorf("VM %d stopped before its guest agent answered", a.id)
		case time.Since(begun) > limit:
			return errors.Join(a.stalled(ctx), fmt.Errorf("the guest agent did not answer within %s; make sure that the image boots and runs qemu-guest-agent, "+
				"set is_sandbox to false for a VM that has none, or raise PADDOCK_PROXMOX_BOOT_TIME", limit))
		case !pve.Pause(ctx, begun):
			return context.Cause(ctx)
		}
	}
}

// stalled returns an error unless the server is letting the VM run.
func (a *agent) stalled(ctx context.Context) error {
	now, err := pve.Get[struct{ QMPStatus string }](ctx, a.server.api, a.path()+"/status/current", nil)
	switch state := now.QMPStatus; {
	case err != nil, state == "running", state == "suspended", state == "guest-panicked":
		return err
	case state == "io-error":
		return fmt.Errorf("the server has paused VM %d for a disk error; its storage may be full", a.id)
	default:
		return fmt.Errorf("VM %d is in the state %.40q", a.id, state)
	}
}

// judge says whose failure err is. If the server works, lets the VM run and
// keeps hearing no sense from the agent, that is the doing of the box.
func (a *agent) judge(ctx context.Context, err error) error {
	a.mu.Lock()
	now := time.Now()
	inside := pve.Status(err) == http.StatusInternalServerError && a.paused.Load()%2 == 0 || errors.Is(err, errDamaged)
	if !inside && ctx.Err() == nil || now.Sub(a.heard) > outage {
		a.silent = time.Time{}
	}
	if inside && a.silent.IsZero() {
		a.silent = now
	}
	a.heard = now
	overdue := inside && now.Sub(a.silent) > a.server.settings.silenceTime
	a.mu.Unlock()
	if !overdue {
		return err
	} else if stall := a.stalled(ctx); stall != nil {
		return stall
	}
	return backend.ErrObstructed
}
