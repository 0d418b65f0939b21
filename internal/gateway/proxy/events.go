package proxy

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"paddock/backend"
)

// An eventLog bounds how many events a sandbox can cause. What got out is
// always recorded, and is bounded by the pace of connections instead.
type eventLog struct {
	record func(backend.Event)
	// These are separate, so that ordinary lookups cannot crowd out a refusal.
	lookups, refusals *rate.Limiter

	mu      sync.Mutex
	skipped map[string]int64 // by box
}

func newEventLog(record func(backend.Event)) *eventLog {
	return &eventLog{record: record, lookups: limiter(eventRate), refusals: limiter(eventRate), skipped: map[string]int64{}}
}

func (l *eventLog) add(e backend.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var bound *rate.Limiter
	if e.Verdict == backend.Denied && e.Kind != backend.EventRequest {
		bound = l.refusals
	} else if e.Kind == backend.EventLookup {
		bound = l.lookups
	}
	if bound != nil {
		if !bound.Allow() {
			l.skipped[e.Box]++
			return
		}
		l.recordSkippedLocked()
	}
	e.Time = time.Now().UTC()
	l.record(e)
}

func (l *eventLog) flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recordSkippedLocked()
}

func (l *eventLog) recordSkippedLocked() {
	for box, count := range l.skipped {
		l.record(backend.Event{Time: time.Now().UTC(), Kind: backend.EventSkipped, Box: box, Count: count})
	}
	clear(l.skipped)
}
