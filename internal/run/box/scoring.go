package box

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"
	"time"

	"paddock/internal/guest/client"
	"paddock/internal/run/fault"
)

// This file serves the calls that have Scoring set. An error in a scorer leaves a sample
// without a score, so nothing that the agent did to its box may cause one.

// maxRevivals bounds the revivals that one call makes.
const maxRevivals = 2

// settleBeforeScoring bounds the wait for a busy box to fall asleep before it is scored.
const settleBeforeScoring = 2 * time.Second

// errHaltedForScoring is what the agent gets after its box was halted, to be revived for a scorer.
var errHaltedForScoring = fault.Stopped("it could no longer start commands")

// A damageError says that the agent has left its box unable to run anything.
// A scorer gets a failed command or an ordinary file error in its place.
type damageError struct{ cause error }

func (e *damageError) Error() string { return e.cause.Error() }

func isDamage(err error) bool {
	_, damaged := errors.AsType[*damageError](err)
	return damaged
}

// causedByAgent reports whether the agent made a call fail. A box that never had a guest is not its doing.
func (in *instance) causedByAgent(err error) bool {
	return fault.IsUnavailable(err) && !in.config.NoGuest
}

// forScoring returns the instance in which a scorer's call is to run as user: this one, or one that was
// revived on its files. The error is a *damageError if the box has its files but cannot run anything.
func (in *instance) forScoring(ctx context.Context, user string) (*instance, error) {
	if in.config.NoGuest {
		return in, nil
	}
	current := in
	for revivals := 0; ; {
		// A box that is just ending is noticed here, before the call's own request is sent.
		err := current.client.Ping(ctx, user, current.takeSettleTime())
		if errors.Is(err, fault.ErrUnknownUser) {
			return current, nil // the call itself reports that
		}
		if !fault.IsUnavailable(err) {
			return current, err
		}
		if !current.revival.begun.Load() {
			revivals++
		}
		if revivals > maxRevivals {
			return nil, &damageError{err}
		}
		if current.life.Err() == nil {
			if err := current.haltForScoring(ctx, err); err != nil {
				return nil, err
			}
		}
		current, err = current.successor(ctx)
		if err != nil {
			return nil, err
		}
	}
}

// takeSettleTime says how long to let the box settle before a scorer's call. That is needed once after
// the agent has acted, since its last command may have signalled a main process that is yet to exit.
func (in *instance) takeSettleTime() time.Duration {
	acted := in.agentActed.Swap(false)
	if acted && in.canSettle() {
		return settleBeforeScoring
	}
	return 0
}

// haltForScoring ends a box in which a guest cannot run, for the reason given.
// It returns a *damageError if a revival would not help.
func (in *instance) haltForScoring(ctx context.Context, reason error) error {
	if errors.Is(reason, client.ErrTooManyUsers) {
		return &damageError{reason}
	}
	if errors.Is(reason, client.ErrObstructed) {
		// Damaged files outlast a revival. While root's guest works, the scorer
		// may have other calls to make, which need the box's processes.
		if err := in.client.PingRoot(ctx, in.takeSettleTime()); err == nil {
			return &damageError{reason}
		}
	}
	err := in.halt(ctx, errHaltedForScoring)
	if errors.Is(err, errCannotHalt) {
		return &damageError{reason}
	}
	return fault.Wrap(ctx, err)
}

// execForScoring runs a command at most once, and turns the agent's doings into exit codes.
func (in *instance) execForScoring(ctx context.Context, cmd client.Command) (*client.Result, error) {
	target, err := in.forScoring(ctx, cmd.User)
	if isDamage(err) {
		return cmd.Fail(client.ExitNotStarted, err.Error())
	}
	if err != nil {
		return nil, err
	}
	result, err := target.client.Exec(ctx, cmd)
	if in.causedByAgent(err) {
		return cmd.Fail(client.ExitKilled, err.Error())
	}
	if refusal, ok := errors.AsType[*fs.PathError](err); ok && refusal.Op == "exec" {
		return cmd.Fail(client.ExitNotStarted, err.Error()) // as after "chmod -x /bin/sh"
	}
	return result, err
}

// readForScoring reads a file. One that the agent has put out of reach does not exist.
func (in *instance) readForScoring(ctx context.Context, path string, options client.ReadOptions) (data []byte, err error) {
	for range 1 + maxRevivals {
		var target *instance
		target, err = in.forScoring(ctx, options.User)
		if err != nil {
			return nil, damageAsFileError(err, "read", path, syscall.ENOENT)
		}
		data, err = target.client.ReadFile(ctx, path, options)
		if !in.causedByAgent(err) {
			return data, err
		}
	}
	return nil, damageAsFileError(&damageError{err}, "read", path, syscall.ENOENT)
}

// writeForScoring writes a file. If the agent has made that impossible, permission is denied.
func (in *instance) writeForScoring(ctx context.Context, path string, content io.Reader, user string) error {
	target, err := in.forScoring(ctx, user)
	if err == nil {
		err = target.client.WriteFile(ctx, path, content, user)
		if in.causedByAgent(err) {
			err = &damageError{err}
		}
	}
	return damageAsFileError(err, "write", path, syscall.EACCES)
}

// damageAsFileError turns a *damageError into errno, and returns other errors as they are.
func damageAsFileError(err error, op, path string, errno syscall.Errno) error {
	if isDamage(err) {
		return &fs.PathError{Op: op, Path: path, Err: fmt.Errorf("%s: %w", err.Error(), errno)}
	}
	return err
}
