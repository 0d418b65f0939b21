// Package lyingguest is a backend for tests, whose box has a guest that follows a
// script. It runs in the test's process, and works under testing/synctest.
package lyingguest

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"paddock"
	"paddock/backend"
	"paddock/internal/guest/wire"
	"paddock/spec"
)

// A Box stands for a backend, its one sandbox and the box in that. Unless it is
// Stuck its runtime works, so nothing that goes wrong in it is a fault.
type Box struct {
	// Polled has requests travel in sealed exchanges, and not on a stream.
	Polled bool
	// Script gets each request but OpHello, in a goroutine of its own.
	Script func(*Call)
	// Hello, if it is set, may change each guest's greeting.
	Hello func(*wire.Reply)
	// Relay, if it is set, takes the place of a relay and the guest behind it.
	Relay func(*Line)
	// Limits are those that the box's spec states.
	Limits spec.Limits
	// Frozen has the runtime say that the box is paused.
	Frozen atomic.Bool
	// Restoring, if it is set, holds up a restore until it is closed.
	Restoring chan struct{}
	// Stuck has the runtime hang when it is asked for a stream.
	Stuck atomic.Bool

	// Opened counts streams and exchanges, and Open those that the host still holds.
	Opened, Open atomic.Int64

	// Exempted is the latest number of tasks that the host exempted from the limit on processes.
	Exempted atomic.Int64

	guests sync.Map // the first Line of each, by the name of its socket
}

// Start returns a run that has the box, which ends with the test.
func (b *Box) Start(t testing.TB, stateDir string) (*paddock.Run, *paddock.Sandbox) {
	t.Helper()
	run, err := paddock.NewRun(paddock.Options{Backends: []backend.Backend{shell{b}}, StateDir: stateDir})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := run.Close(); err != nil {
			t.Error(err)
		}
	})
	from := spec.ForImage("any")
	from.Boxes[0].Limits = b.Limits
	sandbox, err := run.Open(t.Context(), from, paddock.OpenOptions{Backend: shell{}.Name()})
	if err != nil {
		t.Fatal(err)
	}
	return run, sandbox
}

// A shell is all that a backend needs around a guest.
type shell struct{ *Box }

func (shell) Name() string                                     { return "hostile" }
func (shell) Traits() (none backend.Traits)                    { return none }
func (shell) Config() backend.Config                           { return backend.Config{Idle: true, WorkDir: "/"} }
func (shell) Online() bool                                     { return false }
func (shell) Memory() int64                                    { return 0 }
func (shell) Logs(context.Context) ([]byte, error)             { return nil, nil }
func (shell) Check(context.Context, *spec.Spec) []spec.Problem { return nil }
func (shell) Available(context.Context) error                  { return nil }
func (shell) Remove(context.Context) error                     { return nil }
func (shell) Sweep(context.Context, backend.Owner) error       { return nil }

func (s shell) Frozen(context.Context) bool { return s.Box.Frozen.Load() }

func (s shell) ExemptTasks(_ context.Context, tasks int64) error {
	s.Exempted.Store(tasks)
	return nil
}

func (shell) Snapshot(context.Context, string) error { return nil }

func (s shell) Restore(context.Context, string) error {
	if s.Restoring != nil {
		<-s.Restoring
	}
	return nil
}

func (shell) Gateway(context.Context, backend.GatewayOptions, func(backend.Event)) (backend.Gateway, error) {
	return nil, errors.ErrUnsupported
}

func (s shell) Prepare(context.Context, *spec.Spec, backend.Notify) (backend.Plan, error) {
	return s, nil
}

func (s shell) Start(context.Context, string) (backend.Box, error) {
	if s.Polled {
		return poller{s}, nil
	}
	return s, nil
}

func (s shell) Create(context.Context, backend.Owner, string, backend.Notify) (backend.Sandbox, error) {
	return s, nil
}

func (shell) Wait(ctx context.Context) (alive backend.Exit, _ error) {
	<-ctx.Done()
	return alive, context.Cause(ctx)
}
