package paddock

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"paddock/internal/audit"
	"paddock/internal/backendkit/optional"
	"paddock/internal/util/parallel"
)

var snapshotName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]{1,39}$`)

// Snapshot saves the box's disk and memory under a name that it has not used.
// Only a virtual machine can, and its snapshots are removed with it.
func (b *Box) Snapshot(ctx context.Context, name string) error {
	return snapshot(ctx, name, []*Box{b})
}

// Restore puts the box back as it was at a snapshot. Calls in flight fail with
// an [*UnavailableError], and later ones wait until the box is back.
func (b *Box) Restore(ctx context.Context, name string) error {
	return restore(ctx, name, []*Box{b})
}

// Snapshot saves every box that runs, side by side.
func (s *Sandbox) Snapshot(ctx context.Context, name string) error {
	return snapshot(ctx, name, s.standing())
}

// Restore restores every box that runs. If any lacks the snapshot, none changes.
// The allowlist and its events stay as they are.
func (s *Sandbox) Restore(ctx context.Context, name string) error {
	return restore(ctx, name, s.standing())
}

// standing leaves out the services that did their job and exited.
func (s *Sandbox) standing() (boxes []*Box) {
	for i, b := range s.boxes {
		if i == 0 || !b.succeeded.Load() {
			boxes = append(boxes, b)
		}
	}
	return boxes
}

func snapshot(ctx context.Context, name string, boxes []*Box) error {
	return withSnapshots(ctx, name, boxes, false, func(ctx context.Context, b *Box, held optional.Snapshotter) error {
		err := held.Snapshot(ctx, name)
		if err == nil {
			b.snapshots.Store(name, true)
		}
		return err
	})
}

func restore(ctx context.Context, name string, boxes []*Box) error {
	return withSnapshots(ctx, name, boxes, true, func(ctx context.Context, b *Box, held optional.Snapshotter) error {
		// The guests in the snapshot have forgotten what they did since, and would do it again.
		if err := b.restoring.Acquire(ctx, allCalls); err != nil {
			return context.Cause(ctx)
		}
		defer b.restoring.Release(allCalls)
		b.closeGuests(map[string]*guestSlot{})
		return held.Restore(ctx, name)
	})
}

func withSnapshots(ctx context.Context, name string, boxes []*Box, exists bool, do func(context.Context, *Box, optional.Snapshotter) error) error {
	if !snapshotName.MatchString(name) || name == "current" || name == "pending" {
		return invalid(`%q cannot name a snapshot; use 2 to 40 letters, digits, - and _, starting with a letter, other than "current" and "pending"`, name)
	}
	for _, b := range boxes {
		_, can := b.held.(optional.Snapshotter)
		switch _, has := b.snapshots.Load(name); {
		case !can:
			return invalid("box %s is a container; snapshots need the proxmox backend", b.name)
		case b.life.Err() != nil:
			return context.Cause(b.life)
		case exists && !has:
			return invalid("box %s has no snapshot %q", b.name, name)
		case has && !exists:
			return invalid("box %s has a snapshot %q already; choose another name", b.name, name)
		}
	}
	return parallel.Try(atOnce, boxes, func(b *Box) error {
		about := &audit.Snapshot{Op: map[bool]string{false: "save", true: "restore"}[exists], Name: name}
		if _, err := b.announce(audit.Record{Kind: audit.KindSnapshot, Snapshot: about}); err != nil {
			return err
		}
		// Not the caller's context: a box that is half restored is of no use to anyone.
		err := do(b.life, b, b.held.(optional.Snapshotter))
		if err != nil {
			err = fmt.Errorf("snapshot %q of box %s: %w", name, b.name, err)
		}
		return errors.Join(b.sandbox.recordFault(b.name, classify(b.life, err)), context.Cause(ctx))
	})
}
