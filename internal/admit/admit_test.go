package admit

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
		var free atomic.Int64
		free.Store(floor)
		g.available = free.Load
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
		time.AfterFunc(time.Second, release)
		release, err := reserve(1000)
		if err != nil {
			t.Fatalf("a request larger than the budget, alone: %v", err)
		}
		release()
		free.Store(0)
		if _, err := reserve(100); err == nil || !strings.Contains(reason, "the machine") {
			t.Errorf("on a full machine: %v, %q", err, reason)
		}
		free.Store(floor)
		if _, err := reserve(100); err != nil {
			t.Errorf("a request that gave up kept its memory: %v", err)
		}
	})
}

func TestStartsArePaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := &Gate{starts: semaphore.NewWeighted(4)}
		begun := time.Now()
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() {
				_ = g.Pace(t.Context(), func() error {
					time.Sleep(time.Second)
					return nil
				})
			})
		}
		if wg.Wait(); time.Since(begun) != 25*time.Second {
			t.Errorf("100 starts of a simulated second, 4 at a time, took %s", time.Since(begun))
		}
	})
}
