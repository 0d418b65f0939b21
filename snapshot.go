package paddock

import "context"

// Snapshot saves the box's disk and memory under a name that it has not used.
// Only a virtual machine can, and its snapshots are removed with it.
func (b *Box) Snapshot(ctx context.Context, name string) error {
	return b.impl().Snapshot(ctx, name)
}

// Restore puts the box back as it was at a snapshot. Calls in flight fail with
// an [*UnavailableError], and later ones wait until the box is back.
func (b *Box) Restore(ctx context.Context, name string) error {
	return b.impl().Restore(ctx, name)
}

// Snapshot saves every box that runs, side by side.
func (s *Sandbox) Snapshot(ctx context.Context, name string) error {
	return s.impl().Boxes().Snapshot(ctx, name)
}

// Restore restores every box that runs. If any lacks the snapshot, none changes.
// The allowlist and its events stay as they are.
func (s *Sandbox) Restore(ctx context.Context, name string) error {
	return s.impl().Boxes().Restore(ctx, name)
}
