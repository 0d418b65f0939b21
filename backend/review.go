package backend

import (
	"context"

	"paddock/spec"
)

// A Reviewer is a Backend that can judge a spec with no server to ask.
// A Backend that wraps one must pass Review on, or its refusals are lost.
type Reviewer interface {
	// Review says what follows from the spec alone. It reads no setting, contacts
	// nothing, and gives the same answer on every machine.
	Review(context.Context, *spec.Spec) Review
}

// A Review is what a backend would make of a spec.
type Review struct {
	// Refused lists the settings that the backend cannot honour on any machine.
	Refused []spec.Problem
	// Findings are about what only this backend can read.
	Findings []spec.Finding
	// Online is what Plan.Online would say.
	Online bool
	// OwnKernel says that no box runs on the host's kernel, whichever runtime it names.
	OwnKernel bool
}
