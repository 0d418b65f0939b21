package client

import (
	"context"
	"sync"
	"time"

	"paddock/internal/backendkit/container"
	"paddock/internal/backendkit/optional"
	"paddock/internal/guest/wire"
)

const (
	// relayTasks is about how many threads a relay has. It cannot report them.
	relayTasks = 6
	// exemptTime bounds one change of a box's limit on processes.
	exemptTime = 10 * time.Second
)

// A taskExemption keeps the threads of Paddock's own processes from using up a box's stated
// limit on processes. The counts come from the box, so a box can gain at most
// container.GuestRoom tasks by lying. A nil taskExemption does nothing.
type taskExemption struct {
	limiter optional.ProcessLimiter

	mu      sync.Mutex
	counts  map[taskHolder]int64
	applied int64
}

// A taskHolder is one of Paddock's processes in a box.
type taskHolder struct {
	role string // "init", "guest" or "relay"
	user string // the key of a guest's slot
}

// unknownTasks is in taskExemption.applied while the backend's figure is not known.
const unknownTasks = -1

// newTaskExemption is for a box that has just started. A new one has room for GuestRoom more tasks.
func newTaskExemption(limiter optional.ProcessLimiter, revived bool) *taskExemption {
	t := &taskExemption{limiter: limiter, counts: map[taskHolder]int64{}, applied: container.GuestRoom}
	if revived {
		t.applied = unknownTasks
	}
	return t
}

// reserve makes all the room that there may be, for a guest that is about to start.
func (t *taskExemption) reserve(ctx context.Context, user string) {
	t.update(ctx, func() {
		t.counts[taskHolder{"guest", user}] = container.GuestRoom
		delete(t.counts, taskHolder{"relay", user})
	})
}

// started replaces a guest's reserve with what it reports, which is zero if it did not start.
func (t *taskExemption) started(ctx context.Context, user string, tasks, initTasks uint32) {
	t.update(ctx, func() {
		t.counts[taskHolder{"guest", user}] = int64(tasks)
		t.raise(taskHolder{role: "init"}, initTasks)
	})
}

// report takes note of the threads that were added since the last reply. A Go program ends none.
func (t *taskExemption) report(ctx context.Context, user string, reply *wire.Reply) {
	t.update(ctx, func() {
		t.raise(taskHolder{"guest", user}, reply.Tasks)
		t.raise(taskHolder{role: "init"}, reply.InitTasks)
	})
}

// addRelay makes room for a relay that is about to start.
func (t *taskExemption) addRelay(ctx context.Context, user string) {
	t.update(ctx, func() { t.raise(taskHolder{"relay", user}, relayTasks) })
}

func (t *taskExemption) raise(holder taskHolder, tasks uint32) {
	t.counts[holder] = max(t.counts[holder], int64(tasks))
}

// update applies a change of the counts. If the backend fails, the next update tries again.
func (t *taskExemption) update(ctx context.Context, change func()) {
	if t == nil {
		return
	}
	t.mu.Lock()
	change()
	t.mu.Unlock()
	_ = t.apply(ctx)
}

// apply gives the backend the present total, unless it has that already.
func (t *taskExemption) apply(ctx context.Context) error {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	var total int64
	for _, count := range t.counts {
		total = min(total+count, container.GuestRoom)
	}
	if total == t.applied {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, exemptTime)
	defer cancel()
	t.applied = unknownTasks // in case of an error
	if err := t.limiter.ExemptTasks(ctx, total); err != nil {
		return err
	}
	t.applied = total
	return nil
}
