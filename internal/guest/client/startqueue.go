package client

import (
	"context"
	"slices"
	"sync"
	"time"
)

// queueTime is how long a command waits for its turn before it fails as it would in a shell.
const queueTime = 10 * time.Minute

// A startQueue lines up the commands that a box had no room for. The zero value is ready for use.
type startQueue struct {
	mu       sync.Mutex
	running  int    // attempts under way
	attempts uint64 // all so far
	waiting  []chan struct{}
}

// A startAttempt records what else was going on when a command was sent.
type startAttempt struct {
	number uint64
	alone  bool
}

func (q *startQueue) enter() startAttempt {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.running++
	q.attempts++
	return startAttempt{number: q.attempts, alone: q.running == 1}
}

// leave ends an attempt that needs no retry, and gives its room to the next in line.
func (q *startQueue) leave() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.running--
	q.wakeLocked()
}

func (q *startQueue) wakeLocked() {
	if len(q.waiting) > 0 {
		close(q.waiting[0])
		q.waiting = q.waiting[1:]
	}
}

// wait ends an attempt that found no room, and reports whether to make another.
// An attempt that failed with no other beside it would only fail again.
func (q *startQueue) wait(ctx context.Context, attempt startAttempt) (retry bool) {
	q.mu.Lock()
	q.running--
	if q.running == 0 {
		defer q.mu.Unlock()
		if attempt.alone && attempt.number == q.attempts {
			q.wakeLocked()
			return false
		}
		return true
	}
	turn := make(chan struct{})
	q.waiting = append(q.waiting, turn)
	q.mu.Unlock()

	select {
	case <-turn:
		if ctx.Err() == nil {
			return true
		}
	case <-ctx.Done():
	case <-time.After(queueTime):
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.Index(q.waiting, turn); i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
	} else {
		q.wakeLocked() // the turn came, and is passed on
	}
	return false
}
