package paddock

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"sync"
	"time"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/state"
	"paddock/spec"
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

// Open starts a sandbox and returns when its boxes are ready. It waits while
// the machine has no memory to spare. If it fails, nothing is left running.
func (r *Run) Open(ctx context.Context, s *spec.Spec, options OpenOptions) (*Sandbox, error) {
	ctx, done, err := r.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer done()

	notify := r.notifier(options.Notify)
	plan, err := r.admit(ctx, s, options, notify)
	if err != nil {
		return nil, err
	}
	return r.open(ctx, plan, options, notify)
}

// open starts a copy of a plan. The caller is counted in r.opening.
func (r *Run) open(ctx context.Context, plan *plan, options OpenOptions, notify backend.Notify) (_ *Sandbox, err error) {
	sb := &Sandbox{run: r, plan: plan, id: state.NewID(), created: time.Now(), traits: plan.traits, network: sandboxNetwork{plan: plan.exits}}
	sb.info = Info{ID: sb.id, Run: r.ID(), Backend: plan.backend, Profile: plan.profile.String(), Created: sb.created.UTC(), Labels: maps.Clone(options.Labels)}
	sb.info.Gated, sb.info.Tools = len(plan.exits.Rules) > 0, plan.tools()
	sb.unreserve, err = r.gate.Reserve(ctx, plan.Memory(), func(reason string) {
		notify(backend.Notice{Kind: backend.Waiting, Text: reason})
	})
	if err != nil {
		return nil, err
	}
	sb.trail.faults, sb.trail.meters, sb.network.journal.record = map[string]bool{}, map[string]backend.Meter{}, sb.recordEvent
	start := describeStart(plan.exits.Spec, options)
	if err := sb.record(audit.Record{Kind: audit.KindStart, Start: start}); err != nil {
		sb.unreserve()
		r.recordRefusal(plan.exits.Spec, options, err)
		return nil, err
	}
	owner := backend.Owner{Run: r.ID(), Dir: r.state.BackendDir(plan.backend)}
	if err = os.MkdirAll(owner.Dir, 0o700); err == nil {
		sb.held, err = plan.Create(ctx, owner, sb.id, notify)
	}
	if err != nil {
		sb.unreserve()
		sb.held = nil // a backend may return a nil pointer
		err = sb.recordOpen(start, classify(ctx, err))
		_ = sb.record(audit.Record{Kind: audit.KindClose, Close: new(audit.Close)})
		return nil, err
	}
	sb.life, sb.end = context.WithCancelCause(context.Background())
	if err = sb.start(ctx, plan.exits.Spec); err == nil {
		err = sb.update(func() { sb.listed = true })
	}
	if err = sb.recordOpen(start, classify(ctx, err)); err != nil {
		if closeErr := sb.Close(); closeErr != nil {
			return nil, errors.Join(err, closeErr)
		}
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sandboxes[sb.id] = sb
	return sb, nil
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
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.infoLocked()
}

func (s *Sandbox) infoLocked() Info {
	info := s.info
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
	sound := s.life.Err() == nil
	s.end(&FaultError{ErrRemoved})
	ctx, cancel := detached(context.Background())
	defer cancel()
	unlearnt := s.learn(ctx)
	closed := s.lastLook(ctx, sound)
	err := s.held.Remove(ctx)
	s.watchers.Wait()
	s.unreserve()
	if err != nil {
		return s.recordFault("", &FaultError{fmt.Errorf("sandbox %s was not removed: %w", s.id, err)})
	}
	_ = s.record(closed) // the sandbox is gone either way, and Run.Close reports what the log lacks
	_ = s.update(func() { s.removed = true })
	s.run.state.Forget(s.id)
	s.run.mu.Lock()
	defer s.run.mu.Unlock()
	delete(s.run.sandboxes, s.id)
	return unlearnt
}
