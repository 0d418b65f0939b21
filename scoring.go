package paddock

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync/atomic"
	"syscall"
	"time"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/backendkit/optional"
	"paddock/internal/guest/wire"
)

// This file serves the calls that have Scoring set. An error in a scorer leaves a sample
// without a score, so nothing that the agent did to its box may cause one.

// maxRevivals bounds the revivals that one call makes.
const maxRevivals = 2

// lastActTime bounds the wait for a busy box to come to rest before it is scored.
const lastActTime = 2 * time.Second

// errHaltedForScoring is what the agent is told after its box was halted, to be revived for a scorer.
var errHaltedForScoring = &UnavailableError{Code: CodeStopped, Reason: "the sandbox stopped: it could no longer start commands"}

// A damageError says that the agent has left its box unable to run anything.
// A scorer gets a failed command or an ordinary file error in its place.
type damageError struct{ cause error }

func (e *damageError) Error() string { return e.cause.Error() }

// isUnavailable reports whether err was caused from inside the box.
func isUnavailable(err error) bool {
	_, unavailable := errors.AsType[*UnavailableError](err)
	_, fault := errors.AsType[*FaultError](err)
	return unavailable && !fault
}

// forScoring returns the Box in which a scorer's call is to run as user: b, or one that was revived
// on its files. The error is a *damageError if the box has its files but cannot run anything.
func (b *Box) forScoring(ctx context.Context, user string) (*Box, error) {
	if b.config.NoGuest {
		return b, nil
	}
	for revivals := 0; ; {
		// A box that is just ending is noticed here, before the call's own request is sent.
		err := b.ping(ctx, func() (delegate, error) { return b.guestFor(ctx, user) })
		if !isUnavailable(err) {
			if errors.Is(err, ErrUnknownUser) {
				err = nil // the call itself reports that
			}
			return b, err
		}
		if !b.revival.begun.Load() {
			revivals++
		}
		if revivals > maxRevivals {
			return nil, &damageError{err}
		}
		if b.life.Err() == nil {
			if err := b.haltForScoring(ctx, err); err != nil {
				return nil, err
			}
		}
		if b, err = b.successor(ctx); err != nil {
			return nil, err
		}
	}
}

// ping checks that the guest which find returns answers. A guest that was lost gets one successor.
func (b *Box) ping(ctx context.Context, find func() (delegate, error)) (err error) {
	request := wire.Request{Op: wire.OpRelease}
	if b.agentActed.Swap(false) && !b.config.Idle && !b.traits.Machines {
		// The agent's last command may have signalled a main process that is yet to exit.
		request = wire.Request{Op: wire.OpSettle, Wait: lastActTime}
	}
	for range 2 {
		var g delegate
		if g, err = find(); err == nil {
			_, err = b.call(ctx, g, new(request))
		}
		if !errors.Is(err, errGuestLost) {
			break
		}
	}
	return err
}

// haltForScoring ends a box in which a guest cannot run, for the reason given.
// It returns a *damageError if a revival would not help.
func (b *Box) haltForScoring(ctx context.Context, reason error) error {
	if errors.Is(reason, errTooManyUsers) {
		return &damageError{reason}
	}
	if errors.Is(reason, errObstructed) {
		// Damaged files outlast a revival. While root's guest works, the scorer
		// may have other calls to make, which need the box's processes.
		if err := b.ping(ctx, func() (delegate, error) { return b.strongestGuest(ctx) }); err == nil {
			return &damageError{reason}
		}
	}
	err := b.halt(ctx, errHaltedForScoring)
	if errors.Is(err, errCannotHalt) {
		return &damageError{reason}
	}
	return classify(ctx, err)
}

// A revival is the one attempt to start an ended box again.
type revival struct {
	begun atomic.Bool
	done  chan struct{} // closed once box or err is set
	box   *Box
	err   error
}

// successor returns the Box that runs on the files of b, which has ended.
func (b *Box) successor(ctx context.Context) (*Box, error) {
	r := &b.revival
	if !r.begun.Swap(true) {
		// Other calls share the outcome, so it does not depend on this one's context.
		go func() {
			defer close(r.done)
			r.box, r.err = b.revive()
		}()
	}
	select {
	case <-r.done:
		return r.box, r.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (b *Box) revive() (*Box, error) {
	s := b.sandbox
	// A backend must not be asked to remove a sandbox while it starts a box in it.
	s.closing.Lock()
	defer s.closing.Unlock()
	if s.life.Err() != nil {
		return nil, context.Cause(s.life)
	}
	var held backend.Box
	err := optional.ErrFilesLost
	if reviver, ok := b.held.(optional.Reviver); ok {
		ctx, cancel := context.WithTimeout(s.life, cleanupTime)
		defer cancel()
		held, err = reviver.Revive(ctx)
	}
	cause := context.Cause(b.life)
	switch {
	case errors.Is(err, backend.ErrObstructed):
		return nil, &damageError{errObstructed}
	case errors.Is(err, optional.ErrFilesLost) && errors.Is(cause, errHaltedForScoring):
		return nil, &damageError{cause} // it could run nothing while it still had its files
	case errors.Is(err, optional.ErrFilesLost):
		return nil, cause // a failed command might get a right answer scored as wrong
	case err != nil:
		s.end(s.recordFault(b.name, &FaultError{Err: fmt.Errorf("box %s could not be started again for scoring: %w", b.name, err)}))
		return nil, context.Cause(s.life)
	}
	next := &Box{sandbox: s, name: b.name, image: b.image, groups: b.groups, limits: b.limits, revived: true}
	next.begin(held)
	if err := s.record(audit.Record{Kind: audit.KindRevived, Box: b.name}); err != nil {
		return nil, err
	}
	return next, nil
}

// execForScoring runs c at most once, and turns the agent's doings into exit codes.
func (b *Box) execForScoring(ctx context.Context, c Command) (*Result, error) {
	const notStarted, killed = 126, 137
	target, err := b.forScoring(ctx, c.User)
	if _, damaged := errors.AsType[*damageError](err); damaged {
		return b.newExecution(&c).failed(notStarted, err.Error())
	} else if err != nil {
		return nil, err
	}
	result, err := target.execAfresh(ctx, c)
	if isUnavailable(err) && !b.config.NoGuest {
		return b.newExecution(&c).failed(killed, err.Error())
	}
	if refusal, ok := errors.AsType[*fs.PathError](err); ok && refusal.Op == "exec" {
		return b.newExecution(&c).failed(notStarted, err.Error()) // as after "chmod -x /bin/sh"
	}
	return result, err
}

// readForScoring reads a file. One that the agent has put out of reach does not exist.
func (b *Box) readForScoring(ctx context.Context, path string, options ReadOptions) (data []byte, err error) {
	for range 1 + maxRevivals {
		var target *Box
		if target, err = b.forScoring(ctx, options.User); err != nil {
			return nil, damageAsFileError(err, "read", path, syscall.ENOENT)
		}
		data, err = target.readFile(ctx, path, options)
		if !isUnavailable(err) || b.config.NoGuest {
			return data, err
		}
	}
	return nil, damageAsFileError(&damageError{err}, "read", path, syscall.ENOENT)
}

// writeForScoring writes a file. If the agent has made that impossible, permission is denied.
func (b *Box) writeForScoring(ctx context.Context, path string, content io.Reader, options WriteOptions) error {
	target, err := b.forScoring(ctx, options.User)
	if err == nil {
		err = target.writeFile(ctx, path, content, options)
		if isUnavailable(err) && !b.config.NoGuest {
			err = &damageError{err}
		}
	}
	return damageAsFileError(err, "write", path, syscall.EACCES)
}

// damageAsFileError returns other errors as they are.
func damageAsFileError(err error, op, path string, errno syscall.Errno) error {
	if _, damaged := errors.AsType[*damageError](err); damaged {
		return &fs.PathError{Op: op, Path: path, Err: fmt.Errorf("%s: %w", err.Error(), errno)}
	}
	return err
}
