package lifetime

import (
	"context"
	"sync"

	"paddock/internal/run/fault"
	"paddock/internal/util/contexts"
)

// A Run is the life of one run. It counts the requests that may be starting sandboxes.
type Run struct {
	ctx context.Context
	end context.CancelCauseFunc

	mu       sync.Mutex // keeps a request from beginning once End waits
	requests sync.WaitGroup
}

// NewRun begins a life.
func NewRun() *Run {
	ctx, end := context.WithCancelCause(context.Background())
	return &Run{ctx: ctx, end: end}
}

// Begin returns the context for a request. End cancels it, and waits for done to be called.
func (r *Run) Begin(ctx context.Context) (_ context.Context, done func(), _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Ended() {
		return nil, nil, fault.Invalidf("the run is closed")
	}
	r.requests.Add(1)
	ctx, cancel := contexts.Within(ctx, r.ctx)
	return ctx, func() {
		cancel()
		r.requests.Done()
	}, nil
}

// Ended reports whether End has been called.
func (r *Run) Ended() bool { return r.ctx.Err() != nil }

// End refuses new requests, cancels those under way, and waits for them.
func (r *Run) End() {
	r.mu.Lock()
	r.end(&fault.Error{Err: fault.ErrRemoved})
	r.mu.Unlock()
	r.requests.Wait()
}
