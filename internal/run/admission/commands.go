package admission

import (
	"context"
	"time"
)

// commandTime is the longest that one command holds up the next on a machine of one CPU.
const commandTime = 100 * time.Millisecond

// Command returns when a command may start on this machine. Call done once it has ended.
//
// Hundreds of gVisors that wake together spend the CPUs on waiting for their own
// threads, and then none answers. So on a crowded machine commands start in turn.
// They do start, since the crowd may be one box's and last for ever.
func (g *Gate) Command(ctx context.Context) (done func(), err error) {
	done = func() { g.commands.Add(-1) }
	if g.commands.Add(1) <= g.slots {
		return done, nil
	}
	select {
	case g.turn <- struct{}{}:
		defer func() { <-g.turn }()
	case <-ctx.Done():
		done()
		return nil, context.Cause(ctx)
	}
	longest := commandTime / time.Duration(g.slots/2)
	for began := time.Now(); g.crowded() && time.Since(began) < longest; {
		time.Sleep(longest / 10)
	}
	return done, nil
}

// Overloaded reports whether the machine has long had far more work than CPUs.
func (g *Gate) Overloaded() bool { return g.overloaded() }
