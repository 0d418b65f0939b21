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
	"paddock/internal/backendkit/optional"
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
	run, err := paddock.NewRun(paddock.Options{Backends: []backend.Backend{fakeBackend{b}}, StateDir: stateDir})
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
	sandbox, err := run.Open(t.Context(), from, paddock.OpenOptions{Backend: fakeBackend{}.Name()})
	if err != nil {
		t.Fatal(err)
	}
	return run, sandbox
}

// A fakeBackend is all that a backend needs around a guest. It is also its own plan, sandbox and box.
type fakeBackend struct{ *Box }

var (
	_ optional.FreezeDetector = fakeBackend{}
	_ optional.ProcessLimiter = fakeBackend{}
	_ optional.Snapshotter    = fakeBackend{}
	_ optional.Poller         = poller{}
)

func (fakeBackend) Name() string                                      { return "lyingguest" }
func (fakeBackend) Review(context.Context, *spec.Spec) backend.Review { return backend.Review{} }
func (fakeBackend) Traits() backend.Traits                            { return backend.Traits{} }
func (fakeBackend) Config() backend.Config                            { return backend.Config{Idle: true, WorkDir: "/"} }
func (fakeBackend) Online() bool                                      { return false }
func (fakeBackend) Memory() int64                                     { return 0 }
func (fakeBackend) Logs(context.Context) ([]byte, error)              { return nil, nil }
func (fakeBackend) Check(context.Context, *spec.Spec) []spec.Problem  { return nil }
func (fakeBackend) Available(context.Context) error                   { return nil }
func (fakeBackend) Remove(context.Context) error                      { return nil }
func (fakeBackend) Sweep(context.Context) error                       { return nil }

func (s fakeBackend) Frozen(context.Context) bool { return s.Box.Frozen.Load() }

func (s fakeBackend) ExemptTasks(_ context.Context, tasks int64) error {
	s.Exempted.Store(tasks)
	return nil
}

func (fakeBackend) Snapshot(context.Context, string) error { return nil }

func (s fakeBackend) Restore(context.Context, string) error {
	if s.Restoring != nil {
		<-s.Restoring
	}
	return nil
}

func (fakeBackend) Gateway(context.Context, backend.GatewayOptions, func(backend.Event)) (backend.Gateway, error) {
	return nil, errors.ErrUnsupported
}

func (s fakeBackend) Attach(backend.Owner) backend.Run { return s }

func (s fakeBackend) Prepare(context.Context, *spec.Spec, backend.Notify) (backend.Plan, error) {
	return s, nil
}

func (s fakeBackend) Start(context.Context, string) (backend.Box, error) {
	if s.Polled {
		return poller{s}, nil
	}
	return s, nil
}

func (s fakeBackend) Create(context.Context, string, backend.Notify) (backend.Sandbox, error) {
	return s, nil
}

func (fakeBackend) Wait(ctx context.Context) (backend.Exit, error) {
	<-ctx.Done()
	return backend.Exit{}, context.Cause(ctx)
}
