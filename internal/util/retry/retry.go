// Package retry paces loops that try something again.
package retry

import (
	"context"
	"time"
)

// Sleep waits for d. If ctx ends first, Sleep returns its cause.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// A Backoff gives pauses that start at First and double until they reach Max.
type Backoff struct {
	First, Max time.Duration

	last time.Duration
}

// Next returns the next pause.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, b.First), b.Max)
	return b.last
}

// Wait sleeps for the next pause. If ctx ends first, Wait returns its cause.
func (b *Backoff) Wait(ctx context.Context) error {
	return Sleep(ctx, b.Next())
}

// Reset makes First the next pause again.
func (b *Backoff) Reset() {
	b.last = 0
}
