// Package lifetime says whether a run or a sandbox still lives, and holds the work that must end with it.
package lifetime

import (
	"context"
	"errors"
	"sync"

	"paddock/internal/audit/recorder"
	"paddock/internal/run/fault"
)

// A Sandbox is the life of one sandbox, which its boxes and its network share.
// It ends with the sandbox's removal or with the first fault that spoils the sample.
type Sandbox struct {
	ctx      context.Context
	end      context.CancelCauseFunc
	recorder *recorder.Sandbox
	watchers sync.WaitGroup

	exclusive sync.Mutex
}

// NewSandbox begins a life. Its faults go to the recorder.
func NewSandbox(r *recorder.Sandbox) *Sandbox {
	ctx, end := context.WithCancelCause(context.Background())
	return &Sandbox{ctx: ctx, end: end, recorder: r}
}

// Context ends when the life does.
func (s *Sandbox) Context() context.Context { return s.ctx }

// Err returns nil during the life. Afterwards it returns the fault that every call on the sandbox fails with.
func (s *Sandbox) Err() error { return context.Cause(s.ctx) }

// Abort ends the life with a fault that needs no further record. The first cause stands.
func (s *Sandbox) Abort(cause error) { s.end(cause) }

// Fail records a fault and ends the life with it. The box's name may be empty.
func (s *Sandbox) Fail(box string, cause error) {
	s.Abort(s.recorder.Fault(box, cause))
}

// FailUnlessEnded is Fail for a fault that the end of the life could itself have caused.
func (s *Sandbox) FailUnlessEnded(box string, cause error) {
	if s.ctx.Err() == nil {
		s.Fail(box, cause)
	}
}

// End ends the life for a removal, and reports whether no fault had ended it before.
func (s *Sandbox) End() (sound bool) {
	s.end(&fault.Error{Err: fault.ErrRemoved})
	return errors.Is(s.Err(), fault.ErrRemoved)
}

// Go runs a watcher, which must return once the life has ended and the backend has removed the sandbox.
func (s *Sandbox) Go(watcher func()) { s.watchers.Go(watcher) }

// Wait returns when every watcher has.
func (s *Sandbox) Wait() { s.watchers.Wait() }

// Exclusively runs work while no other such work runs. Removals and revivals go through
// it, since a backend must not be asked to remove a sandbox while it starts a box in it.
func (s *Sandbox) Exclusively(work func() error) error {
	s.exclusive.Lock()
	defer s.exclusive.Unlock()
	return work()
}
