package paddock

import (
	"paddock/internal/profile"
	"paddock/spec"
)

// permit returns an error for a command that the tooling level forbids.
func (b *Box) permit(*Command) error { return nil } // TODO(tooling)

// toolingProblems lists what is wrong with a spec's tools and commands.
func toolingProblems(*spec.Spec, profile.Profile) []spec.Problem { return nil } // TODO(tooling)

func (p *plan) tools() []string { return nil } // TODO(tooling)
