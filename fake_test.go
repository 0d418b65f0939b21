package paddock_test

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"paddock"
	"paddock/backend"
	"paddock/internal/backendkit/optional"
	"paddock/internal/gateway/proxy"
	"paddock/internal/guest/wire"
	"paddock/spec"
)

// A fakeBackend has boxes with a scripted guest, for what no real guest or runtime does on demand.
// It is also its own plan and sandbox, and works under testing/synctest.
type fakeBackend struct {
	// guest answers the requests about commands and files. If it is nil, each succeeds.
	guest func(conn net.Conn, tag uint64, r *wire.Request)
	// ends has a channel for each box that a test ends. A revived box does not end.
	ends map[string]chan boxEnd
	// online is what the prepared plan says, whatever the review did.
	online bool
	// reviveErr is the error of every revival.
	reviveErr error

	// down has the runtime fail to start guests, and stuck has it fail to remove anything.
	down, stuck atomic.Bool

	reviews, checks, revivals atomic.Int64
}

// A boxEnd is what a box's Wait returns.
type boxEnd struct {
	exit backend.Exit
	err  error
}

type fakeBox struct {
	backend *fakeBackend
	end     chan boxEnd
}

var (
	_ optional.SnapshotNameReserver = (*fakeBackend)(nil)
	_ optional.Reviver              = fakeBox{}
)

func (*fakeBackend) Name() string                    { return "fake" }
func (*fakeBackend) Traits() backend.Traits          { return backend.Traits{} }
func (*fakeBackend) Available(context.Context) error { return nil }
func (*fakeBackend) ReservedSnapshotNames() []string { return []string{"kept", "taken"} }
func (*fakeBackend) Memory() int64                   { return 0 }
func (f *fakeBackend) Online() bool                  { return f.online }

func (f *fakeBackend) Review(context.Context, *spec.Spec) backend.Review {
	f.reviews.Add(1)
	return backend.Review{}
}

func (f *fakeBackend) Check(context.Context, *spec.Spec) []spec.Problem {
	f.checks.Add(1)
	return nil
}

func (f *fakeBackend) Attach(backend.Owner) backend.Run { return f }

func (f *fakeBackend) Prepare(context.Context, *spec.Spec, backend.Notify) (backend.Plan, error) {
	return f, nil
}

func (f *fakeBackend) Create(context.Context, string, backend.Notify) (backend.Sandbox, error) {
	return f, nil
}

func (*fakeBackend) Gateway(_ context.Context, _ backend.GatewayOptions, record func(backend.Event)) (backend.Gateway, error) {
	return proxy.New(proxy.Config{Boxes: []string{"default"}}, record)
}

func (f *fakeBackend) Start(_ context.Context, name string) (backend.Box, error) {
	return fakeBox{f, f.ends[name]}, nil
}

func (f *fakeBackend) Sweep(ctx context.Context) error { return f.Remove(ctx) }

func (f *fakeBackend) Remove(context.Context) error {
	if f.stuck.Load() {
		return errors.New("the engine refuses")
	}
	return nil
}

func (fakeBox) Config() backend.Config               { return backend.Config{Idle: true} }
func (fakeBox) Logs(context.Context) ([]byte, error) { return nil, nil }
func (fakeBox) Halt(context.Context) error           { return errors.ErrUnsupported }

func (b fakeBox) Revive(context.Context) (backend.Box, error) {
	b.backend.revivals.Add(1)
	return fakeBox{backend: b.backend}, b.backend.reviveErr
}

func (b fakeBox) Wait(ctx context.Context) (backend.Exit, error) {
	select {
	case end := <-b.end:
		return end.exit, end.err
	case <-ctx.Done():
		return backend.Exit{}, ctx.Err()
	}
}

func (b fakeBox) Guest(_ context.Context, _ *backend.User, args ...string) (io.ReadWriteCloser, error) {
	if b.backend.down.Load() {
		return nil, errors.New("the engine is down")
	}
	ours, conn := net.Pipe()
	go func() {
		defer conn.Close()
		if args[0] == "relay" {
			_, _ = conn.Write([]byte{wire.RelayRefused})
			return
		}
		b.backend.serve(conn)
	}()
	return ours, nil
}

// serve plays a guest until its stream breaks.
func (f *fakeBackend) serve(conn net.Conn) {
	_, _ = io.ReadFull(conn, new(wire.Key)[:])
	for {
		r := new(wire.Request)
		tag, err := wire.ReadFrame(conn, wire.MaxRequest, r)
		switch {
		case err != nil:
			return
		case r.Op == wire.OpHello || r.Op == wire.OpSweep:
			answer(conn, tag, wire.Reply{Code: wire.Version, PIDs: []uint32{2}})
		case f.guest == nil:
			answer(conn, tag, wire.Reply{Done: true})
		default:
			f.guest(conn, tag, r)
		}
	}
}

func answer(conn net.Conn, tag uint64, reply wire.Reply) {
	_, _ = conn.Write(wire.Frame(nil, tag, &reply))
}

// failingRuntime returns a backend whose runtime goes away at the first command.
func failingRuntime() *fakeBackend {
	f := new(fakeBackend)
	f.guest = func(conn net.Conn, _ uint64, _ *wire.Request) {
		f.down.Store(true)
		conn.Close()
	}
	return f
}

// newRun returns a run on this backend, which ends with the test.
func (f *fakeBackend) newRun(t *testing.T, options paddock.Options) *paddock.Run {
	t.Helper()
	options.Backends = []backend.Backend{f}
	if options.StateDir == "" {
		options.StateDir = t.TempDir()
	}
	run, err := paddock.NewRun(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = run.Close() })
	return run
}

// open returns a new run with a sandbox of one box.
func (f *fakeBackend) open(t *testing.T) (*paddock.Run, *paddock.Sandbox) {
	t.Helper()
	run := f.newRun(t, paddock.Options{})
	return run, mustOpen(t, run, spec.ForImage("any"))
}

func mustOpen(t *testing.T, run *paddock.Run, s *spec.Spec) *paddock.Sandbox {
	t.Helper()
	sandbox, err := run.Open(t.Context(), s, paddock.OpenOptions{Backend: "fake"})
	if err != nil {
		t.Fatal(err)
	}
	return sandbox
}

// twoBoxes returns a spec with a gateway, and with the boxes "default" and "target".
func twoBoxes() *spec.Spec {
	return &spec.Spec{Allow: []string{}, Boxes: []spec.Box{{Name: "default", Image: "any"}, {Name: "target", Image: "any"}}}
}

var trueCommand = paddock.Command{Args: []string{"true"}}

func isFault(err error) bool {
	_, ok := errors.AsType[*paddock.FaultError](err)
	return ok
}
