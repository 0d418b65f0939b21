// Package admission decides when the machine has room for another sandbox.
package admission

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/docker/go-units"
	"golang.org/x/sync/semaphore"

	"paddock/internal/util/retry"
)

// A Gate bounds live sandboxes by memory, and starting ones by CPUs. Requests
// pass in the order they came.
type Gate struct {
	budget int64 // in bytes
	memory *semaphore.Weighted
	slots  int64 // how many boxes may start at once
	starts *semaphore.Weighted

	// These read the state of the machine. Tests replace them.
	available  func() int64
	overloaded func() bool
	crowded    func() bool

	// These count the requests that are waiting, the boxes that are starting, and the commands that have not ended.
	queued, starting, commands atomic.Int64
	// commandTurn is held by the next command to start.
	commandTurn chan struct{}
}

// minFreeMemory is the free memory below which nothing starts, whoever is using the rest.
const minFreeMemory = 256 << 20

// How often a request that waits says so. A short wait for a CPU is not worth reporting.
const (
	memoryReminder = time.Second
	cpuReminder    = 10 * time.Second
)

// New returns a gate for budget bytes. Zero means nine tenths of the machine's memory.
func New(budget int64) *Gate {
	if budget <= 0 {
		budget = MachineMemory() / 10 * 9
	}
	slots := int64(2 * runtime.GOMAXPROCS(0))
	return &Gate{
		budget:      budget,
		memory:      semaphore.NewWeighted(budget),
		slots:       slots,
		starts:      semaphore.NewWeighted(slots),
		available:   availableMemory,
		overloaded:  overloaded,
		crowded:     crowded,
		commandTurn: make(chan struct{}, 1),
	}
}

// Queued counts the requests that are waiting.
func (g *Gate) Queued() int64 { return g.queued.Load() }

// acquire takes n units of a semaphore, and calls waiting at intervals until it has them.
func (g *Gate) acquire(ctx context.Context, s *semaphore.Weighted, n int64, every time.Duration, waiting func()) error {
	g.queued.Add(1)
	defer g.queued.Add(-1)
	done := make(chan error, 1)
	go func() { done <- s.Acquire(ctx, n) }()
	tick := time.NewTicker(every)
	defer tick.Stop()
	for {
		select {
		case err := <-done:
			if err != nil {
				return context.Cause(ctx)
			}
			return nil
		case <-tick.C:
			waiting()
		}
	}
}

// Reserve waits until size bytes are free, calling waiting now and then with
// the reason. A request beyond the whole budget runs alone. Calling release
// more than once is harmless.
func (g *Gate) Reserve(ctx context.Context, size int64, waiting func(reason string)) (release func(), err error) {
	if release = g.TryReserve(size); release != nil {
		return release, nil
	}
	size = min(size, g.budget)
	reason := fmt.Sprintf("waiting for memory: a sandbox reserves %s, and others hold the %s that this run may use; "+
		"set mem_reservation below mem_limit, or raise PADDOCK_MEMORY, to run more at once",
		units.BytesSize(float64(size)), units.BytesSize(float64(g.budget)))
	if err := g.acquire(ctx, g.memory, size, memoryReminder, func() { waiting(reason) }); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() { g.memory.Release(size) }), nil
}

// TryReserve is Reserve, but returns nil instead of waiting.
func (g *Gate) TryReserve(size int64) (release func()) {
	size = min(size, g.budget)
	if size <= 0 {
		return func() {}
	}
	if !g.memory.TryAcquire(size) {
		return nil
	}
	return sync.OnceFunc(func() { g.memory.Release(size) })
}

// HasSpareCapacity reports whether the machine has a CPU and memory that no start is waiting for.
func (g *Gate) HasSpareCapacity() bool {
	return g.queued.Load() == 0 && g.starting.Load() < g.slots/2 && g.available() >= 4*minFreeMemory && !g.overloaded()
}

// Pace runs start when few others are running. On a machine that is overloaded
// it runs alone, but it does run, so that busy boxes cannot hold up all others.
// If the box takes this machine's memory, it also waits until some is really free.
func (g *Gate) Pace(ctx context.Context, local bool, waiting func(reason string), start func() error) error {
	n := int64(1)
	reason := fmt.Sprintf("waiting for a CPU: this machine starts %d boxes at a time", g.slots)
	if g.overloaded() {
		n = g.slots
		reason = "waiting for a CPU: the machine is overloaded, so boxes start one at a time"
	}
	if !g.starts.TryAcquire(n) {
		if err := g.acquire(ctx, g.starts, n, cpuReminder, func() { waiting(reason) }); err != nil {
			return err
		}
	}
	defer g.starts.Release(n)
	g.starting.Add(1)
	defer g.starting.Add(-1)
	// Memory is checked last, since the boxes that started during the wait have taken some.
	if local {
		if err := g.awaitMemory(ctx, waiting); err != nil {
			return err
		}
	}
	return start()
}

func (g *Gate) awaitMemory(ctx context.Context, waiting func(reason string)) error {
	if g.available() >= minFreeMemory {
		return nil
	}
	g.queued.Add(1)
	defer g.queued.Add(-1)
	for g.available() < minFreeMemory {
		waiting("waiting for memory: the machine has less than " + units.BytesSize(minFreeMemory) + " free")
		if err := retry.Sleep(ctx, memoryReminder); err != nil {
			return err
		}
	}
	return nil
}
