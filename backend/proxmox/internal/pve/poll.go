package pve

import (
	"context"
	"time"

	"paddock/internal/util/retry"
)

const (
	minPollPause = 25 * time.Millisecond
	maxPollPause = 2 * time.Second
)

// A Poll paces a loop that waits for the server. Each pause is a tenth of the time that has passed, so the end
// of a quick operation is noticed soon, and a slow one costs few requests. A doubling backoff could be late
// by as long as the operation took.
type Poll struct{ started time.Time }

// StartPoll returns a Poll that counts from now.
func StartPoll() Poll { return Poll{started: time.Now()} }

// Elapsed returns the time since StartPoll.
func (p Poll) Elapsed() time.Duration { return time.Since(p.started) }

// Wait sleeps until the next attempt is due. If ctx ends first, Wait returns its cause.
func (p Poll) Wait(ctx context.Context) error {
	return retry.Sleep(ctx, min(max(p.Elapsed()/10, minPollPause), maxPollPause))
}
