package paddock

import (
	"context"
	"fmt"

	"paddock/internal/backendkit/container"
	"paddock/internal/backendkit/optional"
	"paddock/internal/run/hostguard"
)

// trackResources follows what the box uses of this machine. It is called when a box
// starts or is revived.
func (b *Box) trackResources() {
	if meter, ok := b.held.(optional.Meter); ok && !b.revived {
		trail := &b.sandbox.trail
		trail.mu.Lock()
		trail.meters[b.name] = meter
		trail.mu.Unlock()
	}
	if reporter, ok := b.held.(optional.GapReporter); ok {
		b.sandbox.gaps.follow(b.name, reporter)
	}
	b.guardMachine()
}

// guardMachine puts a box on this machine under the run's guard. It stays there after it has ended, since its files do.
func (b *Box) guardMachine() {
	s := b.sandbox
	gauge, ok := b.held.(optional.Gauge)
	if !ok || s.plan.Memory() == 0 {
		return
	}
	guarded := hostguard.Box{Name: b.name, Gauge: gauge, Stop: b.stopForMachine}
	// The backend enforces a limit that is stated.
	if s.plan.exits.Spec.Box(b.name).Limits.Disk == 0 {
		guarded.DiskLimit = container.DefaultDisk
	}
	b.guarded = s.guarded.Watch(guarded)
}

func (b *Box) stopForMachine(verdict *hostguard.Verdict) {
	ctx, cancel := detached(context.Background())
	defer cancel()
	s, why := b.sandbox, b.errorFor(verdict)
	if !verdict.Culprit {
		// This also covers a box that has ended, perhaps because of the same shortage.
		s.fail(b.name, why)
	}
	if err := b.halt(ctx, why); err != nil {
		s.fail(b.name, &FaultError{Err: fmt.Errorf("box %s could not be stopped, although %s: %w", b.name, verdict.Reason, err)})
	}
}

// fail makes every later call on the sandbox return a fault.
func (s *Sandbox) fail(box string, fault error) {
	if s.life.Err() == nil {
		s.end(s.recordFault(box, fault))
	}
}

func (b *Box) errorFor(verdict *hostguard.Verdict) error {
	if verdict.Culprit {
		return &UnavailableError{Code: CodeStopped, Reason: "the sandbox stopped: " + verdict.Reason}
	}
	return &FaultError{Err: fmt.Errorf("box %s was stopped: %s", b.name, verdict.Reason)}
}

// checkMachine returns an error if the state of this machine may have spoilt the answer that the box has just given.
func (b *Box) checkMachine(ctx context.Context) error {
	if b.guarded == nil {
		return nil
	}
	verdict, err := b.guarded.Check(ctx)
	if err != nil || verdict == nil {
		return err
	}
	if fault := context.Cause(b.sandbox.life); fault != nil {
		return fault
	}
	return b.errorFor(verdict)
}
