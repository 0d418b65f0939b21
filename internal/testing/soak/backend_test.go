//go:build linux

package soak

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"paddock/backend"
	"paddock/internal/backendkit/optional"
	"paddock/spec"
)

var errInjected = errors.New("an injected failure")

// A fault that strikes before its sandbox has an id is named in this variable of the spec's first box.
const (
	startVariable = "SOAK_START"
	failCreate    = "fail-create"
	failStart     = "fail-start"
	polled        = "polled"
)

// faulty is a real backend, with ways to make it fail.
type faulty struct {
	backend.Backend
	created  func(id string)
	sweeping func()
	handles  sync.Map // of *handle, by id, until the sandbox is removed
}

func (f *faulty) Attach(owner backend.Owner) backend.Run {
	return faultyRun{f.Backend.Attach(owner), f}
}

type faultyRun struct {
	backend.Run
	backend *faulty
}

func (r faultyRun) Prepare(ctx context.Context, s *spec.Spec, notify backend.Notify) (backend.Plan, error) {
	p, err := r.Run.Prepare(ctx, s, notify)
	return faultyPlan{p, r.backend, s.Boxes[0].Env[startVariable]}, err
}

func (r faultyRun) Sweep(ctx context.Context) error {
	if r.backend.sweeping != nil {
		r.backend.sweeping()
	}
	return r.Run.Sweep(ctx)
}

type faultyPlan struct {
	backend.Plan
	backend *faulty
	start   string
}

func (p faultyPlan) Create(ctx context.Context, id string, notify backend.Notify) (backend.Sandbox, error) {
	p.backend.created(id)
	if p.start == failCreate {
		return nil, errInjected
	}
	inner, err := p.Plan.Create(ctx, id, notify)
	if err != nil {
		return nil, err
	}
	h := &handle{Sandbox: inner, plan: p, id: id}
	p.backend.handles.Store(id, h)
	return h, nil
}

// A handle holds the faults that are set for one sandbox.
type handle struct {
	backend.Sandbox
	plan faultyPlan
	id   string

	// sent and received go off after some bytes to or from a guest.
	sent, received fuse
	// refusals is how many more times the runtime fails to start a program.
	refusals atomic.Int64
	// lossy has the reply of the next exchange lost, after the guest has acted.
	lossy atomic.Bool
	// stuck has the next removal fail, and unheard has it work and say that it failed.
	stuck, unheard atomic.Bool
}

func (h *handle) Start(ctx context.Context, name string) (backend.Box, error) {
	inner, err := h.Sandbox.Start(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case h.plan.start == failStart:
		return nil, errInjected
	case h.plan.start == polled:
		return poller{faultyBox{inner, h}}, nil
	}
	return faultyBox{inner, h}, nil
}

func (h *handle) Remove(ctx context.Context) error {
	if h.stuck.Swap(false) {
		return errInjected
	}
	if err := h.Sandbox.Remove(ctx); err != nil {
		return err
	}
	if h.unheard.Swap(false) {
		return errInjected
	}
	h.plan.backend.handles.Delete(h.id)
	return nil
}

// A fuse calls a function once, when some number of bytes has passed.
type fuse struct {
	mu     sync.Mutex
	left   int
	effect effect
}

// An effect is given the bytes from the one that set it off, and says whether the stream breaks there.
type effect func(rest []byte) (cut bool)

func (f *fuse) set(bytes int, e effect) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.left = bytes
	f.effect = e
}

// pass returns how much of p gets through.
func (f *fuse) pass(p []byte) (n int, cut bool) {
	f.mu.Lock()
	at := f.left
	e := f.effect
	f.left -= len(p)
	if f.left >= 0 || e == nil {
		f.mu.Unlock()
		return len(p), false
	}
	f.effect = nil
	f.mu.Unlock()
	if e(p[at:]) {
		return at, true
	}
	return len(p), false
}

type faultyBox struct {
	backend.Box
	handle *handle
}

var (
	_ optional.Meter  = faultyBox{}
	_ optional.Poller = poller{}
)

func (b faultyBox) PeakMemory(ctx context.Context) int64 {
	return b.Box.(optional.Meter).PeakMemory(ctx)
}

func (b faultyBox) Guest(ctx context.Context, user *backend.User, args ...string) (io.ReadWriteCloser, error) {
	if b.handle.refusals.Add(-1) >= 0 {
		return nil, errInjected
	}
	conn, err := b.Box.Guest(ctx, user, args...)
	if err != nil {
		return nil, err
	}
	return faultyStream{conn, b.handle}, nil
}

type faultyStream struct {
	io.ReadWriteCloser
	handle *handle
}

func (s faultyStream) Read(p []byte) (int, error) {
	n, err := s.ReadWriteCloser.Read(p)
	n, cut := s.handle.received.pass(p[:n])
	if cut {
		s.Close()
		return n, io.ErrUnexpectedEOF
	}
	return n, err
}

func (s faultyStream) Write(p []byte) (int, error) {
	n, cut := s.handle.sent.pass(p)
	n, err := s.ReadWriteCloser.Write(p[:n])
	if cut {
		s.Close()
		return n, io.ErrClosedPipe
	}
	return n, err
}

// A poller starts the real guest program for each request, as on Proxmox.
type poller struct{ faultyBox }

func (p poller) Exchange(ctx context.Context, user *backend.User, args []string, input []byte, limit int) ([]byte, error) {
	conn, err := p.Box.Guest(ctx, user, args...)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	_, _ = conn.Write(input)
	output, _ := io.ReadAll(io.LimitReader(conn, int64(limit)))
	stop()
	if p.handle.lossy.Swap(false) {
		return nil, errInjected
	}
	return output, ctx.Err()
}
