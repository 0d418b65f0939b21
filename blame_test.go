package paddock

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"paddock/backend"
	"paddock/internal/guest/wire"
	"paddock/internal/run/state"
	"paddock/spec"
)

// A stage is a backend whose one box has a scripted guest, for what no real
// guest or runtime does on demand. Time is simulated.
type stage struct {
	guest       func(conn net.Conn, tag uint64, r *wire.Request)
	down, stuck atomic.Bool
}

func (*stage) Name() string                                     { return "stage" }
func (*stage) Traits() backend.Traits                           { return backend.Traits{} }
func (*stage) Available(context.Context) error                  { return nil }
func (*stage) Check(context.Context, *spec.Spec) []spec.Problem { return nil }
func (*stage) Memory() int64                                    { return 0 }
func (*stage) Online() bool                                     { return false }
func (*stage) Config() backend.Config                           { return backend.Config{Idle: true} }
func (*stage) Logs(context.Context) ([]byte, error)             { return nil, nil }

func (s *stage) Start(context.Context, string) (backend.Box, error) { return s, nil }
func (s *stage) Sweep(ctx context.Context, _ backend.Owner) error   { return s.Remove(ctx) }

func (s *stage) Prepare(context.Context, *spec.Spec, backend.Notify) (backend.Plan, error) {
	return s, nil
}

func (s *stage) Create(context.Context, backend.Owner, string, backend.Notify) (backend.Sandbox, error) {
	return s, nil
}

func (*stage) Gateway(context.Context, backend.GatewayOptions, func(backend.Event)) (backend.Gateway, error) {
	return nil, errors.New("the stage has no network")
}

func (s *stage) Remove(context.Context) error {
	if s.stuck.Load() {
		return errors.New("the engine refuses")
	}
	return nil
}

func (*stage) Wait(ctx context.Context) (backend.Exit, error) {
	<-ctx.Done()
	return backend.Exit{}, ctx.Err()
}

func (s *stage) Guest(_ context.Context, _ *backend.User, args ...string) (io.ReadWriteCloser, error) {
	if s.down.Load() {
		return nil, errors.New("the engine is down")
	}
	ours, conn := net.Pipe()
	go func() {
		defer conn.Close()
		if args[0] == "relay" {
			_, _ = conn.Write([]byte{wire.RelayRefused})
			return
		}
		_, _ = io.ReadFull(conn, new(wire.Key)[:])
		for {
			r := new(wire.Request)
			tag, err := wire.ReadFrame(conn, wire.MaxRequest, r)
			switch {
			case err != nil:
				return
			case r.Op == wire.OpHello || r.Op == wire.OpSweep:
				answer(conn, tag, wire.Reply{Code: wire.Version, PIDs: []uint32{2}})
			default:
				s.guest(conn, tag, r)
			}
		}
	}()
	return ours, nil
}

func answer(conn net.Conn, tag uint64, reply wire.Reply) {
	_, _ = conn.Write(wire.Frame(nil, tag, &reply))
}

func (s *stage) open(t *testing.T, dir string) (*Run, *Sandbox) {
	run, err := NewRun(Options{Backends: []backend.Backend{s}, StateDir: dir})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = run.Close() })
	sandbox, err := run.Open(t.Context(), spec.ForImage("any"), OpenOptions{Backend: "stage"})
	if err != nil {
		t.Fatal(err)
	}
	return run, sandbox
}

func TestALyingGuestIsTheBoxsOwnBusiness(t *testing.T) {
	always := func(reply wire.Reply) func(net.Conn, uint64, *wire.Request) {
		return func(conn net.Conn, tag uint64, r *wire.Request) {
			reply.Offsets = r.Offsets
			answer(conn, tag, reply)
		}
	}
	for name, guest := range map[string]func(net.Conn, uint64, *wire.Request){
		"silence":          func(net.Conn, uint64, *wire.Request) {},
		"a huge frame":     func(conn net.Conn, _ uint64, _ *wire.Request) { _, _ = conn.Write([]byte(strings.Repeat("\xff", 12))) },
		"a reply unasked":  func(conn net.Conn, tag uint64, _ *wire.Request) { answer(conn, tag+99, wire.Reply{Done: true}) },
		"nothing, at once": always(wire.Reply{}),
		"crumbs":           always(wire.Reply{Output: [2][]byte{{1}}}),
		"never finished": func(conn net.Conn, tag uint64, _ *wire.Request) {
			time.Sleep(pollTime)
			answer(conn, tag, wire.Reply{})
		},
		"a byte a minute": func(conn net.Conn, tag uint64, _ *wire.Request) {
			for _, b := range wire.Frame(nil, tag, &wire.Reply{Done: true}) {
				if _, err := conn.Write([]byte{b}); err == nil {
					time.Sleep(time.Minute)
				}
			}
		},
		"endless output": always(wire.Reply{Output: [2][]byte{make([]byte, wire.MaxChunk)}}),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				defer time.Sleep(time.Hour) // for the scripted guests to finish
				_, sandbox := (&stage{guest: guest}).open(t, t.TempDir())
				_, execErr := sandbox.Default().Exec(t.Context(), Command{Args: []string{"true"}, Timeout: time.Second})
				_, readErr := sandbox.Default().ReadFile(t.Context(), "file", ReadOptions{Limit: 5 << 20})
				for _, err := range []error{execErr, readErr} {
					if _, ok := errors.AsType[*UnavailableError](err); !ok && !errors.Is(err, ErrTooLarge) {
						t.Errorf("got %v", err)
					}
				}
			})
		})
	}
}

func TestAnUnreachableRuntimeIsAFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(stage)
		s.guest = func(conn net.Conn, _ uint64, _ *wire.Request) {
			s.down.Store(true)
			conn.Close()
		}
		_, sandbox := s.open(t, t.TempDir())
		_, err := sandbox.Default().Exec(t.Context(), Command{Args: []string{"true"}, Timeout: time.Second})
		if _, ok := errors.AsType[*FaultError](err); !ok || !strings.Contains(err.Error(), "the engine is down") {
			t.Errorf("got %v", err)
		}
	})
}

func TestAFailedRemovalIsRemembered(t *testing.T) {
	s, dir := new(stage), t.TempDir()
	options := Options{Backends: []backend.Backend{s}, StateDir: dir}
	dead, lost := s.open(t, dir)
	_, live := s.open(t, dir)
	s.stuck.Store(true)
	if err := dead.Close(); err == nil || !strings.Contains(err.Error(), lost.ID()) {
		t.Errorf("closing does not name the survivor: %v", err)
	}
	if all, _ := List(options); len(all) != 2 || !all[0].Abandoned || all[1].Abandoned {
		t.Errorf("listed %+v", all)
	}
	if removed, err := Cleanup(t.Context(), options); err == nil || len(removed) > 0 {
		t.Errorf("while the engine refuses: %v, %v", removed, err)
	}
	s.stuck.Store(false)
	if removed, err := Cleanup(t.Context(), options); err != nil || len(removed) != 1 || removed[0].ID != lost.ID() {
		t.Errorf("afterwards: %v, %v", removed, err)
	}
	runs, _ := state.Runs(dir)
	if all, _ := List(options); len(runs) != 1 || len(all) != 1 || all[0].ID != live.ID() {
		t.Errorf("the live run should be all that is left: %+v", all)
	}
}
