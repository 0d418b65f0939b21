package admission

import (
	"context"
	"time"
)

// maxCommandDelay is the longest that one command holds up the next on a machine of one CPU.
const maxCommandDelay = 100 * time.Millisecond

// Command waits until a command may start on this machine. Call done once it has ended.
//
// Hundreds of gVisors that wake together spend the CPUs on waiting for their own
// threads, and then none answers. So on a crowded machine commands start in turn.
// The wait is bounded, since one box may keep the machine crowded for ever.
func (g *Gate) Command(ctx context.Context) (done func(), err error) {
	done = func() { g.commands.Add(-1) }
	if g.commands.Add(1) <= g.slots {
		return done, nil
	}
	select {
	case g.commandTurn <- struct{}{}:
		defer func() { <-g.commandTurn }()
	case <-ctx.Done():
		done()
		return nil, context.Cause(ctx)
	}
	longest := maxCommandDelay / time.Duration(g.slots/2)
	for began := time.Now(); g.crowded() && time.Since(began) < longest; {
		time.Sleep(longest / 10)
	}
	return done, nil
}

// Overloaded reports whether the machine has long had far more work than CPUs.
func (g *Gate) Overloaded() bool { return g.overloaded() }
