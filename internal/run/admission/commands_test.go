package admission

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestCommandsStartInTurnOnlyInACrowd(t *testing.T) {
	// With two CPUs, four pass at once. The others wait 50 ms each, or until the crowd has gone.
	for lasts, want := range map[time.Duration]time.Duration{
		0:                      0,
		120 * time.Millisecond: 120 * time.Millisecond,
		time.Hour:              500 * time.Millisecond,
	} {
		synctest.Test(t, func(t *testing.T) {
			g := New(1)
			began := time.Now()
			g.slots = 4
			g.crowded = func() bool { return time.Since(began) < lasts }
			var all sync.WaitGroup
			for range 14 {
				all.Go(func() { _, _ = g.Command(t.Context()) })
			}
			all.Wait()
			if time.Since(began) != want {
				t.Errorf("in a crowd of %s, they took %s; want %s", lasts, time.Since(began), want)
			}
		})
	}
}

func TestACancelledCommandLeavesTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(1)
		g.commands.Store(g.slots)
		g.commandTurn <- struct{}{}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := g.Command(ctx); !errors.Is(err, context.DeadlineExceeded) || g.commands.Load() != g.slots {
			t.Errorf("got %v, with %d commands", err, g.commands.Load())
		}
	})
}
