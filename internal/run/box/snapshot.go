package box

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"paddock/internal/audit"
	"paddock/internal/backendkit/optional"
	"paddock/internal/run/fault"
	"paddock/internal/util/parallel"
)

// maxSnapshotting bounds the boxes that one call saves or restores at a time.
const maxSnapshotting = 16

var snapshotName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]{1,39}$`)

// A snapshotOp is the value of audit.Snapshot.Op.
type snapshotOp string

const (
	opSave    snapshotOp = "save"
	opRestore snapshotOp = "restore"
)

// Snapshot saves the box under a name that it has not used.
func (b *Box) Snapshot(ctx context.Context, name string) error {
	return b.group.applySnapshot(ctx, opSave, name, []*Box{b})
}

// Restore puts the box back as it was at a snapshot.
func (b *Box) Restore(ctx context.Context, name string) error {
	return b.group.applySnapshot(ctx, opRestore, name, []*Box{b})
}

// Snapshot saves every box that runs, side by side.
func (g *Group) Snapshot(ctx context.Context, name string) error {
	return g.applySnapshot(ctx, opSave, name, g.unfinished())
}

// Restore restores every box that runs. If any lacks the snapshot, none changes.
func (g *Group) Restore(ctx context.Context, name string) error {
	return g.applySnapshot(ctx, opRestore, name, g.unfinished())
}

// applySnapshot checks that every box can take part, and then saves or restores them all.
func (g *Group) applySnapshot(ctx context.Context, op snapshotOp, name string, boxes []*Box) error {
	if err := checkSnapshotName(name, g.ReservedSnapshotNames); err != nil {
		return err
	}
	for _, b := range boxes {
		if err := b.checkSnapshot(op, name); err != nil {
			return err
		}
	}
	return parallel.Try(maxSnapshotting, boxes, func(b *Box) error {
		record := audit.Record{Kind: audit.KindSnapshot, Snapshot: &audit.Snapshot{Op: string(op), Name: name}}
		if _, err := b.recorder.Begin(record); err != nil {
			return err
		}
		err := b.saveOrRestore(op, name)
		if err != nil {
			err = fmt.Errorf("snapshot %q of box %s: %w", name, b.Name(), err)
		}
		err = b.recorder.Fault(fault.Wrap(b.first.life, err))
		return errors.Join(err, context.Cause(ctx))
	})
}

func checkSnapshotName(name string, reserved []string) error {
	if snapshotName.MatchString(name) && !slices.Contains(reserved, name) {
		return nil
	}
	rule := "use 2 to 40 letters, digits, - and _, starting with a letter"
	if len(reserved) > 0 {
		var quoted []string
		for _, each := range reserved {
			quoted = append(quoted, strconv.Quote(each))
		}
		rule += ", other than " + strings.Join(quoted, " and ")
	}
	return fault.Invalidf("%q cannot name a snapshot; %s", name, rule)
}

func (b *Box) checkSnapshot(op snapshotOp, name string) error {
	_, supported := b.first.backend.(optional.Snapshotter)
	_, exists := b.snapshots.Load(name)
	switch {
	case !supported:
		return fault.Invalidf("box %s is a container; snapshots need the proxmox backend", b.Name())
	case b.Err() != nil:
		return b.Err()
	case op == opRestore && !exists:
		return fault.Invalidf("box %s has no snapshot %q", b.Name(), name)
	case op == opSave && exists:
		return fault.Invalidf("box %s has a snapshot %q already; choose another name", b.Name(), name)
	}
	return nil
}

// saveOrRestore takes no context from the caller, since a box that is half restored is of no use to anyone.
func (b *Box) saveOrRestore(op snapshotOp, name string) error {
	ctx := b.first.life
	snapshotter := b.first.backend.(optional.Snapshotter)
	if op == opRestore {
		return b.first.client.Reset(ctx, func() error { return snapshotter.Restore(ctx, name) })
	}
	if err := snapshotter.Snapshot(ctx, name); err != nil {
		return err
	}
	b.snapshots.Store(name, true)
	return nil
}
