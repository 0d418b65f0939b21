package admission

import (
	"context"
	"errors"
	"os"
	"path/filepath"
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
			if g.TryReserve(1) != nil || g.Spare() {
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
			g.available = func() int64 { return floor + c.free - 1 - started.Load() }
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
			if wg.Wait(); time.Since(begun) != c.took || started.Load() != c.started || !explained.Load() {
				t.Errorf("%+v: %d starts of a simulated second took %s; explained: %v", c, started.Load(), time.Since(begun), explained.Load())
			}
		})
	}
}

func TestReadingTheMachine(t *testing.T) {
	root := t.TempDir()
	for name, text := range map[string]string{
		"a/b/memory.max": "max", "a/memory.max": "1000", "a/memory.current": "900", "a/memory.stat": "anon 700\nactive_file 50\ninactive_file 150",
		"memory/c/memory.limit_in_bytes": "500", "memory/c/memory.usage_in_bytes": "400", "memory/c/memory.stat": "inactive_file 1\ntotal_inactive_file 20",
		"memory/memory.limit_in_bytes": "9223372036854771712",
	} {
		name = filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(text+"\n"), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	for groups, want := range map[string]int64{"0::/a/b\n": 300, "5:cpu:/a\n4:memory:/c\n": 120} {
		if found := findLimits(root, groups, 2000); len(found) != 1 || found[0].free() != want {
			t.Errorf("%q: got %+v, want one with %d free", groups, found, want)
		}
	}
	for loadavg, want := range map[string]bool{"99.10 9 9 99/900 1": true, "99.10 9 9 2/900 1": false, "0.50 9 9 99/900 1": false, "": false} {
		if minute, now := tooMany(loadavg, 2); (minute && now) != want {
			t.Errorf("%q: want %v", loadavg, want)
		}
	}
}
