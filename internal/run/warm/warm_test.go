package warm

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A factory makes numbers, each in a simulated second.
type factory struct {
	*Pool[int]
	full, failing, unsound bool

	mu   sync.Mutex
	made int
	live map[int]bool
}

func simulate(t *testing.T, limit int, test func(*testing.T, *factory)) {
	synctest.Test(t, func(t *testing.T) {
		f := &factory{Pool: New[int](limit), live: map[int]bool{}}
		test(t, f)
		f.Close()
		if len(f.live) > 0 {
			t.Errorf("left after Close: %v", f.live)
		}
	})
}

func (f *factory) start(ctx context.Context) (int, error) {
	select {
	case <-time.After(time.Second):
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.made++
	if f.failing {
		return 0, errors.New("failed")
	}
	f.live[f.made] = true
	return f.made, nil
}

func (f *factory) end(n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.live[n] {
		panic(fmt.Sprint(n, " was used twice"))
	}
	delete(f.live, n)
}

// request reports whether it got a spare.
func (f *factory) request(ctx context.Context, key string) bool {
	admit := func() func(context.Context) (int, error) {
		if f.full {
			return nil
		}
		return f.start
	}
	sound := func(int) bool { return !f.unsound }
	n, ok := f.Take(ctx, key, Maker[int]{Admit: admit, Healthy: sound, Discard: f.end})
	f.Fill()
	if ok {
		f.end(n)
	}
	return ok
}

// series makes a request every so often, and counts the spares that it got.
func (f *factory) series(count int, every time.Duration, key func(int) string) (hits int) {
	for i := range count {
		if f.request(context.Background(), key(i)) {
			hits++
		}
		time.Sleep(every)
	}
	synctest.Wait()
	return hits
}

func same(int) string { return "same" }

func TestSparesFollowDemandAndFallToZero(t *testing.T) {
	simulate(t, 8, func(t *testing.T, f *factory) {
		if hits := f.series(10, 5*time.Second, same); hits != 8 || f.Len() != 1 {
			t.Errorf("slow demand: %d hits and %d spares; want 8 and 1", hits, f.Len())
		}
		if hits := f.series(100, 300*time.Millisecond, same); hits != 100 || f.Len() < 3 || f.Len() > 6 {
			t.Errorf("fast demand: %d hits and %d spares", hits, f.Len())
		}
		f.series(20, 50*time.Second, same)
		if f.Len() > 2 {
			t.Errorf("slow again: %d spares", f.Len())
		}
		time.Sleep(ttl)
		synctest.Wait()
		if len(f.live) > 0 || len(f.kinds) > 0 {
			t.Errorf("without demand: %v, %v", f.live, f.kinds)
		}
	})
}

func TestKindsShareTheLimitAndNothingElse(t *testing.T) {
	simulate(t, 3, func(t *testing.T, f *factory) {
		if hits := f.series(20, time.Second, func(i int) string { return fmt.Sprint("once", i) }); hits != 0 || f.made != 0 {
			t.Errorf("each asked for once: %d hits, %d made", hits, f.made)
		}
		f.series(20, time.Second, func(i int) string { return fmt.Sprint(i / 2) })
		if len(f.live) != 3 {
			t.Errorf("%d spares, with a limit of 3", len(f.live))
		}
		f.DiscardAll()
		synctest.Wait()
		if len(f.live) != 0 {
			t.Errorf("after Yield: %v", f.live)
		}
	})
}

func TestNoSpares(t *testing.T) {
	for name, c := range map[string]struct {
		limit, made int
		set         func(*factory)
	}{
		"turned off":       {0, 0, func(*factory) {}},
		"no room":          {4, 0, func(f *factory) { f.full = true }},
		"they fail":        {4, 1, func(f *factory) { f.failing = true }},
		"they are unsound": {4, 1, func(f *factory) { f.unsound = true }},
	} {
		simulate(t, c.limit, func(t *testing.T, f *factory) {
			c.set(f)
			if hits := f.series(10, 5*time.Second, same); hits != 0 || f.made != c.made {
				t.Errorf("%s: %d hits and %d made; want 0 and %d", name, hits, f.made, c.made)
			}
		})
	}
}

func TestARequestThatGivesUpLeavesNothing(t *testing.T) {
	simulate(t, 4, func(t *testing.T, f *factory) {
		f.series(2, 0, same)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second/2)
		defer cancel()
		if f.request(ctx, "same") {
			t.Error("it got a spare that had not started")
		}
		if !f.request(t.Context(), "same") {
			t.Error("the next request got none")
		}
	})
}
