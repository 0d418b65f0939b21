// Package admit decides when the machine has room for another sandbox.
package admit

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/docker/go-units"
	"golang.org/x/sync/semaphore"
)

// A Gate bounds live sandboxes by memory, and starting ones by CPUs. Requests
// pass in the order they came.
type Gate struct {
	budget    int64
	memory    *semaphore.Weighted
	starts    *semaphore.Weighted
	available func() int64
}

// floor is the free memory below which nothing starts, whoever is using the rest.
const floor = 256 << 20

// reminder is how often a request that waits says so.
const reminder = time.Second

// New returns a gate for budget bytes. Zero means nine tenths of the machine's memory.
func New(budget int64) *Gate {
	if budget <= 0 {
		budget = MachineMemory() / 10 * 9
	}
	return &Gate{
		budget: budget, memory: semaphore.NewWeighted(budget),
		starts: semaphore.NewWeighted(int64(2 * runtime.GOMAXPROCS(0))), available: availableMemory,
	}
}

// Reserve waits until size bytes are free, calling waiting now and then with
// the reason. A request beyond the whole budget runs alone. Calling release
// more than once is harmless.
func (g *Gate) Reserve(ctx context.Context, size int64, waiting func(reason string)) (release func(), err error) {
	if size = min(size, g.budget); size <= 0 {
		return func() {}, nil
	}
	done := make(chan error, 1)
	go func() { done <- g.memory.Acquire(ctx, size) }()
	tick := time.NewTicker(reminder)
	defer tick.Stop()
	for acquired := false; !acquired; {
		select {
		case err := <-done:
			if acquired = err == nil; !acquired {
				return nil, context.Cause(ctx)
			}
		case <-tick.C:
			waiting(fmt.Sprintf("waiting for memory: a sandbox reserves %s, and others hold the %s that this run may use; "+
				"set mem_reservation below mem_limit, or raise PADDOCK_MEMORY, to run more at once",
				units.BytesSize(float64(size)), units.BytesSize(float64(g.budget))))
		}
	}
	release = sync.OnceFunc(func() { g.memory.Release(size) })
	for g.available() < floor {
		waiting("waiting for memory: the machine has less than " + units.BytesSize(floor) + " free")
		select {
		case <-tick.C:
		case <-ctx.Done():
			release()
			return nil, context.Cause(ctx)
		}
	}
	return release, nil
}

// Pace runs start when few others are running.
func (g *Gate) Pace(ctx context.Context, start func() error) error {
	if g.starts.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer g.starts.Release(1)
	return start()
}
