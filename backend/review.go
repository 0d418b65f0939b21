package backend

import "paddock/spec"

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
