package paddock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"

	"paddock/backend"
	"paddock/internal/backendkit/optional"
	"paddock/internal/util/termsafe"
	"paddock/spec"
)

func (s *Sandbox) newBox(from *spec.Box, held backend.Box) *Box {
	b := &Box{sandbox: s, name: from.Name, image: from.Image, groups: from.Groups, limits: from.Limits}
	b.begin(held)
	return b
}

// begin ties b to a box that the backend has just started, and watches for its end.
// A Box begins and ends once. A revival makes another Box.
func (b *Box) begin(held backend.Box) {
	s := b.sandbox
	life, end := context.WithCancelCause(s.life)
	b.held, b.config, b.traits = held, held.Config(), s.traits
	b.life, b.guests = life, map[string]*guestSlot{}
	b.restoring = semaphore.NewWeighted(allCalls)
	b.revival.done = make(chan struct{})
	if limiter, ok := held.(optional.ProcessLimiter); ok && b.limits.Processes > 0 {
		b.tasks = newTaskExemption(limiter, b.revived)
	}
	b.trackResources()
	s.watchers.Go(func() {
		why := b.watch()
		b.recordEnd(why)
		if isFault(why) {
			// Scored, a target that was lost would look like a model that cannot reach it.
			s.end(why)
		}
		end(why)
		_ = s.update(func() {})
		b.closeGuests(nil)
	})
}

// watch waits for the box to end, and says whose fault that was.
func (b *Box) watch() error {
	exit, err := b.held.Wait(b.life)
	if err != nil {
		return &FaultError{Err: fmt.Errorf("box %s was lost: %w", b.name, err)}
	}
	if verdict := b.verdict.Load(); verdict != nil && !exit.Outside {
		return *verdict
	}
	ctx, cancel := context.WithTimeout(b.life, 5*time.Second)
	defer cancel()
	logs, _ := b.held.Logs(ctx)
	reason := fmt.Sprintf("the sandbox stopped: its main process exited with code %d", exit.Code)
	switch {
	case exit.OutOfMemory:
		reason = "the sandbox stopped: it ran out of memory"
	case exit.OutOfDisk:
		reason = "the sandbox stopped: it wrote more than its disk limit"
	case exit.PoweredOff:
		reason = "the sandbox stopped: its machine was shut down"
	}
	b.succeeded.Store(exit == backend.Exit{})
	stopped := &UnavailableError{Code: CodeStopped, Reason: reason, Logs: termsafe.Tail(logs)}
	if exit.Outside {
		return &FaultError{Err: fmt.Errorf("box %s was stopped from outside: %w", b.name, stopped)}
	}
	return stopped
}

// errCannotHalt is returned by halt for a backend whose boxes end only with their sandbox.
var errCannotHalt = errors.New("the backend cannot halt a box")

// halt ends every process in the box and keeps its files. It returns once the box has
// ended. The verdict, an *UnavailableError or a *FaultError, becomes the error of every
// later call. The first verdict stands, and a box that has ended keeps the cause that it has.
func (b *Box) halt(ctx context.Context, verdict error) error {
	reviver, ok := b.held.(optional.Reviver)
	if !ok {
		return errCannotHalt
	}
	b.verdict.CompareAndSwap(nil, &verdict)
	if err := reviver.Halt(ctx); err != nil && b.life.Err() == nil {
		return fmt.Errorf("halting box %s: %w", b.name, err)
	}
	select {
	case <-b.life.Done():
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
