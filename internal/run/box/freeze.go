package box

import (
	"context"
	"time"

	"paddock/internal/backendkit/optional"
	"paddock/internal/run/fault"
	"paddock/internal/util/retry"
)

const (
	// lateReply is how long a reply may be overdue before the backend is asked whether the box is frozen.
	lateReply = time.Second
	// freezeRecheck is the time between the two sightings that make a freeze. One would also
	// catch a box that is resumed together with this process, as after Ctrl-Z.
	freezeRecheck = 250 * time.Millisecond
)

// WatchForFreeze implements client.Host. It fails the sandbox with a fault if
// one of its boxes is paused from outside while the client waits for a guest.
func (in *instance) WatchForFreeze(ctx context.Context, due time.Duration) (stop func()) {
	if _, ok := in.backend.(optional.FreezeDetector); !ok {
		return func() {}
	}
	watched := []*instance{in}
	for _, other := range in.group.All() {
		if other.Name() != in.spec.Name {
			watched = append(watched, other.first)
			// A command may be waiting for that box although its own guest answers on time.
			due = 0
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(due+lateReply, func() {
		for {
			for _, each := range watched {
				each.failIfFrozen()
			}
			if retry.Sleep(ctx, lateReply) != nil {
				return
			}
		}
	})
	return func() {
		cancel()
		timer.Stop()
	}
}

func (in *instance) failIfFrozen() {
	detector, ok := in.backend.(optional.FreezeDetector)
	if !ok || in.life.Err() != nil || !in.claimFreezeCheck() || !detector.Frozen(in.life) {
		return
	}
	if retry.Sleep(in.life, freezeRecheck) == nil && detector.Frozen(in.life) {
		name := in.spec.Name
		in.group.Life.Fail(name, fault.Errorf("box %s was frozen from outside while the sandbox was in use; run the sample again", name))
	}
}

// claimFreezeCheck lets one caller ask the backend in about each lateReply, however many calls wait.
func (in *instance) claimFreezeCheck() bool {
	last := in.freezeChecked.Load()
	now := time.Now()
	if last != nil && now.Sub(*last) < lateReply {
		return false
	}
	return in.freezeChecked.CompareAndSwap(last, &now)
}
