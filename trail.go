package paddock

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/backendkit/optional"
)

// A trail is what a sandbox remembers for the audit log.
type trail struct {
	// cutOff says that a network event could not be recorded.
	cutOff atomic.Bool

	mu      sync.Mutex
	faults  map[string]bool
	meters  map[string]optional.Meter
	closing *audit.Record // from the first try at removal
}

// maxFaults is how many different faults a sandbox knows again.
const maxFaults = 64

// record writes to the run's audit log, about this sandbox. After an error,
// which is a *FaultError, what the record is about must not go ahead.
func (s *Sandbox) record(r audit.Record) error {
	r.Sandbox = s.id
	return s.run.record(r)
}

// recordFault returns err, after recording it if it is a fault that is new.
func (s *Sandbox) recordFault(box string, err error) error {
	if !isFault(err) {
		return err
	}
	t, text := &s.trail, logged(err)
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.faults[text] && s.record(audit.Record{Kind: audit.KindFault, Box: box, Error: text}) == nil && len(t.faults) < maxFaults {
		t.faults[text] = true
	}
	return err
}

// recordEnd records why a box ended, unless it did so with its sandbox.
func (b *Box) recordEnd(why error) {
	if b.life.Err() != nil {
		return
	} else if isFault(why) {
		_ = b.sandbox.recordFault(b.name, why)
		return
	}
	_ = b.sandbox.record(audit.Record{Kind: audit.KindStopped, Box: b.name, Error: logged(why)})
}

// recordOpen records how a start went, and returns failure or else its own error.
func (s *Sandbox) recordOpen(start *audit.Start, failure error) error {
	err := s.record(audit.Record{Kind: audit.KindOpen, Open: s.describe(start)})
	if failure == nil {
		return err
	}
	_ = s.record(audit.Record{Kind: audit.KindRefused, Error: logged(s.recordFault("", failure)), Start: start})
	return failure
}

// recordEvent ends the sandbox if it cannot record what passes the gateway.
func (s *Sandbox) recordEvent(e backend.Event) {
	if err := s.record(audit.Record{Kind: audit.KindNetwork, Box: e.Box, Network: &e}); err != nil {
		s.trail.cutOff.Store(true)
		s.end(s.recordFault(e.Box, err))
	}
}

// How long removal waits for the gateway's events, and for a box's peak of memory.
const (
	flushTime = 5 * time.Second
	meterTime = time.Second
)

// lastLook gathers what removal would destroy, and returns the record that is to follow it.
func (s *Sandbox) lastLook(ctx context.Context, flush bool) audit.Record {
	t := &s.trail
	if t.closing != nil {
		return *t.closing
	}
	t.closing = &audit.Record{Kind: audit.KindClose, Close: &audit.Close{PeakMemory: map[string]int64{}}}
	var looks sync.WaitGroup
	for box, meter := range t.meters {
		looks.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, meterTime)
			defer cancel()
			if peak := meter.PeakMemory(ctx); peak > 0 {
				t.mu.Lock()
				defer t.mu.Unlock()
				t.closing.Close.PeakMemory[box] = peak
			}
		})
	}
	if gateway := s.network.gateway; gateway != nil && flush {
		ctx, cancel := context.WithTimeout(ctx, flushTime)
		defer cancel()
		if err := gateway.Flush(ctx); err != nil {
			t.closing.Error = fmt.Sprintf("the last network events may be missing: %s", logged(err))
		}
	}
	looks.Wait()
	return *t.closing
}
