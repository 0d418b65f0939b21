package paddock

import (
	"context"
	"fmt"
	"time"

	"paddock/internal/backendkit/optional"
)

const (
	// lateReply is how long a reply may be overdue before the backend is asked whether the box is frozen.
	lateReply = time.Second
	// freezeRecheck is the time between the two sightings that make a freeze. One would also
	// catch a box that is resumed together with this process, as after Ctrl-Z.
	freezeRecheck = 250 * time.Millisecond
)

// watchForFreeze fails the sandbox with a fault if one of its boxes is paused from outside
// while the caller waits for a guest, which is to answer within due. Call stop when it has.
func (b *Box) watchForFreeze(ctx context.Context, due time.Duration) (stop func()) {
	if _, ok := b.held.(optional.FreezeDetector); !ok {
		return func() {}
	}
	boxes := []*Box{b}
	for _, other := range b.sandbox.boxes {
		if other.name != b.name {
			// A command may be waiting for that box although its own guest answers on time.
			boxes, due = append(boxes, other), 0
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(due+lateReply, func() {
		for {
			for _, box := range boxes {
				box.failIfFrozen()
			}
			if !sleep(ctx, lateReply) {
				return
			}
		}
	})
	return func() {
		cancel()
		timer.Stop()
	}
}

// failIfFrozen asks the backend at most about once in lateReply, however many calls wait.
func (b *Box) failIfFrozen() {
	detector, ok := b.held.(optional.FreezeDetector)
	last, now := b.freezeChecked.Load(), time.Now()
	if !ok || b.life.Err() != nil || last != nil && now.Sub(*last) < lateReply || !b.freezeChecked.CompareAndSwap(last, &now) {
		return
	}
	if detector.Frozen(b.life) && sleep(b.life, freezeRecheck) && detector.Frozen(b.life) {
		fault := &FaultError{Err: fmt.Errorf("box %s was frozen from outside while the sandbox was in use; run the sample again", b.name)}
		b.sandbox.end(b.sandbox.recordFault(b.name, fault))
	}
}

// sleep returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
