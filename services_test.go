package paddock

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"paddock/backend"
	"paddock/internal/gateway/proxy"
	"paddock/internal/guest/wire"
	"paddock/spec"
)

// A pair is a stage that also has a gateway, and a box "target" that ends on demand.
type pair struct {
	*stage
	end chan func() (backend.Exit, error)
}

type target struct{ pair }

func (p pair) Prepare(context.Context, *spec.Spec, backend.Notify) (backend.Plan, error) {
	return p, nil
}

func (p pair) Create(context.Context, backend.Owner, string, backend.Notify) (backend.Sandbox, error) {
	return p, nil
}

func (pair) Gateway(_ context.Context, _ backend.GatewayOptions, record func(backend.Event)) (backend.Gateway, error) {
	return proxy.New(proxy.Config{Boxes: []string{"default"}}, record)
}

func (p pair) Start(_ context.Context, name string) (backend.Box, error) {
	if name == "target" {
		return target{p}, nil
	}
	return p, nil
}

func (b target) Wait(ctx context.Context) (backend.Exit, error) {
	select {
	case end := <-b.end:
		return end()
	case <-ctx.Done():
		return backend.Exit{}, ctx.Err()
	}
}

func openPair(t *testing.T, options Options) (pair, *Run, *Sandbox) {
	p := pair{
		&stage{guest: func(conn net.Conn, tag uint64, _ *wire.Request) { answer(conn, tag, wire.Reply{Done: true}) }},
		make(chan func() (backend.Exit, error)),
	}
	options.Backends, options.StateDir = []backend.Backend{p}, t.TempDir()
	run, err := NewRun(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = run.Close() })
	s := &spec.Spec{Allow: []string{}, Boxes: []spec.Box{{Name: "default", Image: "any"}, {Name: "target", Image: "any"}}}
	sandbox, err := run.Open(t.Context(), s, OpenOptions{Backend: "stage"})
	if err != nil {
		t.Fatal(err)
	}
	return p, run, sandbox
}

func TestALostServiceIsAFaultOfTheWholeSandbox(t *testing.T) {
	for name, c := range map[string]struct {
		exit  backend.Exit
		err   error
		fault string
	}{
		"evicted":              {err: errors.New("evicted"), fault: "box target was lost: evicted"},
		"stopped from outside": {exit: backend.Exit{Code: 143, Outside: true}, fault: "box target was stopped from outside"},
		"crashed by the agent": {exit: backend.Exit{Code: 139}},
		"done":                 {},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p, run, sandbox := openPair(t, Options{})
				p.end <- func() (backend.Exit, error) { return c.exit, c.err }
				synctest.Wait()
				_, err := sandbox.Default().Exec(t.Context(), Command{Args: []string{"true"}})
				if c.fault == "" && err != nil || c.fault != "" && (!isFault(err) || !strings.Contains(err.Error(), c.fault)) {
					t.Errorf("in the default box: got %v, want the fault %q", err, c.fault)
				}
				if err := run.Close(); err != nil {
					t.Error(err)
				}
				if kinds, _ := loggedKinds(t, run); strings.Count(kinds, "fault") != min(len(c.fault), 1) {
					t.Errorf("the log has %s", kinds)
				}
			})
		})
	}
}

func TestClosingARunSaysIfWhatWasLearntIsLost(t *testing.T) {
	for _, lost := range []bool{false, true} {
		dir := t.TempDir()
		_, run, _ := openPair(t, Options{LearnFile: filepath.Join(dir, "allow.yaml")})
		if lost {
			if err := os.Remove(dir); err != nil {
				t.Fatal(err)
			}
		}
		if err := run.Close(); errors.Is(err, os.ErrNotExist) != lost || !lost && err != nil {
			t.Errorf("with the folder lost: %t, got %v", lost, err)
		}
	}
}
