package admission

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/semaphore"
)

func TestRequestsWaitForMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(100)
		var reason string
		reserve := func(size int64) (func(), error) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			return g.Reserve(ctx, size, func(r string) { reason = r })
		}
		release, _ := reserve(60)
		if _, err := reserve(60); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(reason, "others hold") {
			t.Errorf("beyond the budget: %v, %q", err, reason)
		}
		time.AfterFunc(time.Second, func() {
			if g.TryReserve(1) != nil || g.HasSpareCapacity() {
				t.Error("a spare passed a request that was waiting")
			}
			release()
		})
		release, err := reserve(1000)
		if err != nil {
			t.Fatalf("a request larger than the budget, alone: %v", err)
		}
		release()
		if _, err := reserve(100); err != nil {
			t.Errorf("a request that gave up kept its memory: %v", err)
		}
	})
}

func TestStartsArePaced(t *testing.T) {
	for _, c := range []struct {
		overloaded bool
		free       int64 // for how many starts there is memory
		started    int64
		took       time.Duration
		reason     string
	}{
		{false, 1000, 100, 25 * time.Second, "4 boxes at a time"},
		{true, 1000, 100, 100 * time.Second, "overloaded"},
		{false, 20, 20, time.Hour, "less than 256MiB free"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var started atomic.Int64
			var explained atomic.Bool
			g := &Gate{slots: 4, starts: semaphore.NewWeighted(4), overloaded: func() bool { return c.overloaded }}
			g.available = func() int64 { return minFreeMemory + c.free - 1 - started.Load() }
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			waiting := func(reason string) { explained.CompareAndSwap(false, strings.Contains(reason, c.reason)) }
			begun := time.Now()
			var wg sync.WaitGroup
			for range 100 {
				wg.Go(func() {
					_ = g.Pace(ctx, true, waiting, func() error {
						time.Sleep(time.Second / 2)
						started.Add(1)
						time.Sleep(time.Second / 2)
						return nil
					})
				})
			}
			wg.Wait()
			if took := time.Since(begun); took != c.took || started.Load() != c.started || !explained.Load() {
				t.Errorf("%+v: %d starts of a simulated second took %s; explained: %v", c, started.Load(), took, explained.Load())
			}
		})
	}
}
