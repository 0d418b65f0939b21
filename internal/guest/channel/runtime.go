package channel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"paddock/backend"
	"paddock/internal/backendkit/optional"
	"paddock/internal/guest/wire"
	"paddock/internal/util/retry"
)

// A Runtime starts the guest program in a box. Exactly one of Stream and Exchange is set.
type Runtime struct {
	// Stream starts the program, and returns its standard input and output.
	Stream func(ctx context.Context, args ...string) (io.ReadWriteCloser, error)
	// Exchange runs the program to its end with this input, and returns at most limit bytes of its output.
	Exchange func(ctx context.Context, args []string, input []byte, limit int) ([]byte, error)
	// Outage, if it is set, is how long the runtime may be unreachable.
	Outage time.Duration
	// Starved, if it is set, reports whether the box's machine is so busy that a guest's silence proves nothing.
	Starved func() bool
	// Answered, if it is set, sees each reply before Call returns it.
	Answered func(*wire.Reply)
}

// A runtimeError is a failure to start the guest program at all.
type runtimeError struct{ error }

func (e runtimeError) Unwrap() error { return e.error }

const (
	// replyTimeout is how late a reply may be. It doubles after each
	// timeout, since a box may simply be starved of CPU.
	replyTimeout = 8 * time.Second
	// defaultOutage is the default for Runtime.Outage.
	defaultOutage = 30 * time.Second
	// A guest is given up when one request has had maxTimeouts tries that
	// timed out, or maxFailures tries that failed although the runtime worked.
	maxTimeouts = 3
	maxFailures = 8
	// maxStarvation is how long a busy machine excuses a guest. It is bounded because the box itself may be what keeps the machine busy.
	maxStarvation = 10 * time.Minute
)

// polled reports whether the runtime has only exchanges, and no streams.
func (r Runtime) polled() bool { return r.Exchange != nil }

func (r Runtime) starved() bool { return r.Starved != nil && r.Starved() }

// transferTime is how much longer an exchange may take than a round trip on a stream.
func (r Runtime) transferTime(request *wire.Request) time.Duration {
	if !r.polled() {
		return 0
	}
	size := len(request.Data) + len(request.Path) + len(request.Command.Dir) + 1024
	for _, text := range slices.Concat(request.Command.Args, request.Command.Env) {
		size += len(text) + 4
	}
	if size <= optional.SmallInput {
		return 2 * replyTimeout
	}
	const perMiB = 15 * time.Second
	return time.Minute + time.Duration(size>>20)*perMiB
}

// retry calls try until it succeeds, or until it is clear whether the guest or the runtime has failed.
// A healthy guest may take as long as wait to answer. Each try gets the time at which its reply is due, and a context that ends then.
func (r Runtime) retry(ctx context.Context, wait time.Duration, try func(ctx context.Context, due time.Time) error) error {
	var timeouts, failures int
	var runtimeDownSince time.Time
	began := time.Now()
	outage := cmp.Or(r.Outage, defaultOutage)
	backoff := retry.Backoff{First: 5 * time.Millisecond, Max: time.Second}
	for {
		due := time.Now().Add(wait + replyTimeout<<timeouts)
		attempt, cancel := context.WithDeadline(ctx, due)
		err := try(attempt, due)
		if attempt.Err() != nil {
			timeouts++
		}
		cancel()

		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, backend.ErrObstructed):
			return fmt.Errorf("%w: %w", ErrLost, err)
		case isRuntimeDown(err):
			if runtimeDownSince.IsZero() {
				runtimeDownSince = time.Now()
			} else if time.Since(runtimeDownSince) > outage {
				return fmt.Errorf("cannot reach the box for %s: %w", outage, err)
			}
		case errors.Is(err, wire.ErrGone), errors.Is(err, wire.ErrMalformed):
			return ErrLost
		default:
			failures++
			if timeouts >= maxTimeouts || failures >= maxFailures {
				if !r.starved() || time.Since(began) > maxStarvation {
					return ErrLost
				}
				failures = 0
			}
		}
		timeouts = min(timeouts, maxTimeouts-1) // the timeout doubles no further
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}

// isRuntimeDown reports whether err means that the guest program was never started.
func isRuntimeDown(err error) bool {
	_, ok := errors.AsType[runtimeError](err)
	return ok || errors.Is(err, backend.ErrNotStarted)
}
