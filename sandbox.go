package paddock

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"paddock/backend"
	"paddock/internal/run/hostguard"
)

// A Sandbox is one running copy of a spec.
type Sandbox struct {
	run     *Run
	plan    *plan
	id      string
	created time.Time
	traits  backend.Traits
	held    backend.Sandbox
	boxes   []*Box // set by Open, and constant afterwards
	network sandboxNetwork
	trail   trail
	guarded *hostguard.Sandbox
	gaps    *gapList

	life      context.Context // ends with Close
	end       context.CancelCauseFunc
	watchers  sync.WaitGroup
	unreserve func()
	closing   sync.Mutex

	mu      sync.Mutex
	info    Info // without Boxes
	listed  bool
	removed bool
}

// ID names the sandbox in listings and commands.
func (s *Sandbox) ID() string { return s.id }

// Default returns the spec's first box.
func (s *Sandbox) Default() *Box { return s.boxes[0] }

// Box returns the box with this name, or nil.
func (s *Sandbox) Box(name string) *Box {
	for _, b := range s.boxes {
		if b.name == name {
			return b
		}
	}
	return nil
}

// Info describes the sandbox as it is now.
func (s *Sandbox) Info() Info {
	s.gaps.collect()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.infoLocked()
}

func (s *Sandbox) infoLocked() Info {
	info := s.info
	info.Gaps = s.gaps.list()
	for _, b := range s.boxes {
		box := BoxInfo{Name: b.name, Image: b.image, Container: b.config.Container, Console: b.config.Console, Ports: b.config.Ports}
		if err := context.Cause(b.life); err != nil {
			box.Ended = err.Error()
		}
		info.Boxes = append(info.Boxes, box)
	}
	return info
}

// update applies change and brings the record on disk up to date.
func (s *Sandbox) update(change func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if change(); !s.listed || s.removed {
		return nil
	}
	return s.run.state.Save(s.id, s.infoLocked())
}

// Keep marks a sandbox whose work is done as kept on purpose, for someone to
// look at. It gives up its reserved memory, so that it cannot hold up others.
// It still ends with its run; "paddock serve" stays alive for such sandboxes.
func (s *Sandbox) Keep() error {
	s.unreserve()
	return s.update(func() { s.info.Kept = true })
}

// Close removes the sandbox at once. Calls in flight fail with [ErrRemoved].
// After an error the sandbox stays on record, and Close may be called again.
func (s *Sandbox) Close() error {
	s.closing.Lock()
	defer s.closing.Unlock()
	if s.removed {
		return nil
	}
	sound := s.endLife()
	if sound && !s.created.IsZero() {
		s.run.holdImages(s.plan)
	}
	ctx, cancel := detached(context.Background())
	defer cancel()
	unlearnt := s.learn(ctx)
	s.gaps.finish()
	closed := s.lastLook(ctx, sound)
	var err error
	if s.held != nil {
		err = s.held.Remove(ctx)
	}
	s.watchers.Wait()
	s.unreserve()
	if err != nil {
		return s.recordFault("", &FaultError{Err: fmt.Errorf("sandbox %s was not removed: %w", s.id, err)})
	}
	s.guarded.Close()
	_ = s.record(closed) // the sandbox is gone either way, and Run.Close reports what the log lacks
	_ = s.update(func() { s.removed = true })
	s.run.state.Forget(s.id)
	defer s.run.warm.Fill()
	s.run.mu.Lock()
	defer s.run.mu.Unlock()
	delete(s.run.sandboxes, s.id)
	return unlearnt
}

// Discard is Close without the wait. Calls fail from now on, and the removal is
// over by the time that [Run.Close] returns, which also reports a failure. If many
// removals are under way already, it waits after all.
func (s *Sandbox) Discard() error {
	if s.run.options.LearnFile == "" {
		select {
		case s.run.removals <- struct{}{}:
			s.endLife()
			go func() {
				_ = s.Close()
				<-s.run.removals
			}()
			return nil
		default:
		}
	}
	return s.Close()
}

// endLife makes every call fail, and reports whether the sandbox was sound until then.
func (s *Sandbox) endLife() (sound bool) {
	s.end(&FaultError{Err: ErrRemoved})
	return errors.Is(context.Cause(s.life), ErrRemoved)
}
