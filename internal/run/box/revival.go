package box

import (
	"context"
	"errors"
	"sync/atomic"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/backendkit/optional"
	"paddock/internal/guest/client"
	"paddock/internal/run/fault"
	"paddock/internal/util/contexts"
)

// A revival is the one attempt to start an ended instance's box again.
type revival struct {
	begun atomic.Bool
	done  chan struct{} // closed once next or err is set
	next  *instance
	err   error
}

// successor returns the instance that runs on the files of this one, which has ended.
func (in *instance) successor(ctx context.Context) (*instance, error) {
	r := &in.revival
	if r.begun.CompareAndSwap(false, true) {
		// Other calls share the outcome, so it does not depend on this one's context.
		go func() {
			defer close(r.done)
			r.err = in.group.Life.Exclusively(func() (err error) {
				r.next, err = in.revive()
				return err
			})
		}()
	}
	select {
	case <-r.done:
		return r.next, r.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (in *instance) revive() (*instance, error) {
	g := in.group
	if err := g.Life.Err(); err != nil {
		return nil, err
	}
	var started backend.Box
	err := optional.ErrFilesLost
	if reviver, ok := in.backend.(optional.Reviver); ok {
		ctx, cancel := context.WithTimeout(g.Life.Context(), contexts.CleanupTimeout)
		defer cancel()
		started, err = reviver.Revive(ctx)
	}
	name := in.spec.Name
	cause := in.err()
	switch {
	case errors.Is(err, backend.ErrObstructed):
		return nil, &damageError{client.ErrObstructed}
	case errors.Is(err, optional.ErrFilesLost) && errors.Is(cause, errHaltedForScoring):
		return nil, &damageError{cause} // it could run nothing while it still had its files
	case errors.Is(err, optional.ErrFilesLost):
		return nil, cause // a failed command might get a right answer scored as wrong
	case err != nil:
		g.Life.Fail(name, fault.Errorf("box %s could not be started again for scoring: %w", name, err))
		return nil, g.Life.Err()
	}
	next := newInstance(g, in.spec, started, true)
	if err := g.Recorder.Record(audit.Record{Kind: audit.KindRevived, Box: name}); err != nil {
		return nil, err
	}
	return next, nil
}
