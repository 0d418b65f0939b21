package control

import (
	"context"
	"slices"
	"sync"
	"time"

	"paddock/backend"
)

// A queuePolicy says how many events may wait for the client, and what becomes of further ones.
type queuePolicy struct {
	capacity int
	// block makes the gateway wait for room. Otherwise the events that do not fit are only counted.
	block bool
}

var (
	// followed is for a client that is always connected and polling. It loses nothing.
	followed = queuePolicy{capacity: 1024, block: true}
	// polled is for a client that may be out of reach for minutes, while the boxes must be able to go on.
	polled = queuePolicy{capacity: 20_000}
)

// A queue holds one gateway's events until the client acknowledges them.
type queue struct {
	policy queuePolicy

	mu      sync.Mutex
	changed *sync.Cond
	events  []backend.Event
	acked   uint64           // how many came before events
	skipped map[string]int64 // by box
	closed  bool
}

func newQueue(policy queuePolicy) *queue {
	q := &queue{policy: policy, skipped: map[string]int64{}}
	q.changed = sync.NewCond(&q.mu)
	return q
}

func (q *queue) add(e backend.Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.policy.block && q.fullLocked() && !q.closed {
		q.changed.Wait()
	}
	if q.fullLocked() {
		q.skipped[e.Box] += max(e.Count, 1)
		return
	}
	q.events = append(q.events, e)
	q.changed.Broadcast()
}

func (q *queue) fullLocked() bool { return len(q.events) >= q.policy.capacity }

func (q *queue) lastLocked() uint64 { return q.acked + uint64(len(q.events)) }

// acknowledge forgets the first seen events. It ignores a count that is out of date, or that cannot be true.
func (q *queue) acknowledge(seen uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if seen <= q.acked || seen > q.lastLocked() {
		return
	}
	// This is a copy, since a reply may still be reading the old slice.
	q.events = slices.Clone(q.events[seen-q.acked:])
	q.acked = seen
	q.changed.Broadcast()
}

// wait returns once there have been more than seen events, the queue is closed, or ctx ends.
func (q *queue) wait(ctx context.Context, seen uint64) {
	stop := context.AfterFunc(ctx, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.changed.Broadcast()
	})
	defer stop()
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.lastLocked() <= seen && !q.closed && ctx.Err() == nil {
		q.changed.Wait()
	}
}

// pending returns the events that are not acknowledged, and the number of the final one.
// They end with a count of those that did not fit.
func (q *queue) pending() (events []backend.Event, last uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for box, count := range q.skipped {
		q.events = append(q.events, backend.Event{Time: time.Now().UTC(), Kind: backend.EventSkipped, Box: box, Count: count})
	}
	clear(q.skipped)
	return q.events, q.lastLocked()
}

// close releases all that wait on the queue.
func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.changed.Broadcast()
}
