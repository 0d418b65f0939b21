package box

import (
	"slices"
	"sync/atomic"

	"paddock/internal/audit/recorder"
	"paddock/internal/run/admission"
	"paddock/internal/run/gaps"
	"paddock/internal/run/hostguard"
	"paddock/internal/run/lifetime"
	"paddock/internal/run/plan"
)

// A Group is the boxes of one sandbox, and what they share. Set its fields before Start, and leave them unchanged.
type Group struct {
	Plan     *plan.Plan
	Life     *lifetime.Sandbox
	Recorder *recorder.Sandbox
	Gaps     *gaps.List
	Gate     *admission.Gate
	Guard    *hostguard.Sandbox
	// ReservedSnapshotNames are those that the backend keeps for itself.
	ReservedSnapshotNames []string
	// BoxEnded is called whenever a box has ended.
	BoxEnded func()

	// boxes is set once, when all have started. Their watchers may read it before that.
	boxes atomic.Pointer[[]*Box]
}

// All returns the boxes in the spec's order, or nothing until Start has succeeded. The caller must not change the slice.
func (g *Group) All() []*Box {
	if boxes := g.boxes.Load(); boxes != nil {
		return *boxes
	}
	return nil
}

// Find returns the box with this name, or nil.
func (g *Group) Find(name string) *Box {
	for _, b := range g.All() {
		if b.Name() == name {
			return b
		}
	}
	return nil
}

// Intact reports whether every box that should still run does.
func (g *Group) Intact() bool {
	return !slices.ContainsFunc(g.unfinished(), func(b *Box) bool { return b.Err() != nil })
}

// unfinished leaves out the services that did their job and exited.
func (g *Group) unfinished() (boxes []*Box) {
	for i, b := range g.All() {
		if i == 0 || !b.Succeeded() {
			boxes = append(boxes, b)
		}
	}
	return boxes
}
