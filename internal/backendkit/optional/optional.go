// Package optional holds what a backend may do beyond the contract in package
// backend. Paddock finds each by a type assertion. They are internal so that
// they can change.
package optional

import (
	"context"

	"paddock/backend"
	"paddock/spec"
)

// A Claimer is a Backend that some specs are written for. It is chosen for
// those, ahead of the order of preference, unless a backend is named.
type Claimer interface {
	Claims(*spec.Spec) bool
}

// A Warmer is a Plan whose sandboxes may be started before they are asked for.
type Warmer interface {
	// Digester keeps a sandbox that was started from other images from being handed over.
	Digester
	// Warmable reports whether this plan's sandboxes may be.
	Warmable() bool
}

// A Digester is a Sandbox, or a Plan, that knows what its boxes were made from.
type Digester interface {
	// Digest identifies the image that the box really runs, as "sha256:...", or is
	// empty if that is not known. It is not called during Start, and asks nobody.
	Digest(box string) string
}

// A Poller is a Box that has no stream to offer. Its Guest is never called.
type Poller interface {
	// Exchange runs the guest program to its end, as Guest would start it, and
	// returns at most limit bytes of what it printed. After an error the
	// program may or may not have run. The deadline of ctx leaves a minute
	// or more for an input that is over SmallInput. It may return backend.ErrObstructed.
	Exchange(ctx context.Context, user *backend.User, args []string, input []byte, limit int) ([]byte, error)
}

// SmallInput is the most that an exchange should carry without delay.
const SmallInput = 45 << 10

// A Meter is a Box whose memory can be measured from outside it.
type Meter interface {
	// PeakMemory returns the most bytes that the box has used, or zero if that is
	// not known. It holds up Remove, so it must be quick.
	PeakMemory(context.Context) int64
}

// A Snapshotter is a Box that can save its whole state, and go back to it.
type Snapshotter interface {
	Snapshot(ctx context.Context, name string) error
	// Restore returns once guests can be started again.
	Restore(ctx context.Context, name string) error
}

// A SnapshotNameReserver is a Backend that keeps some names of snapshots for itself.
type SnapshotNameReserver interface {
	ReservedSnapshotNames() []string
}
