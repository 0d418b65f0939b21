package optional

import "paddock/internal/backendkit/program"

// A ProgramChecker is a Box whose kernel may be unable to run some kinds of program.
type ProgramChecker interface {
	// CannotRun reports whether the box is unable to run a program that a plain container in its place could run.
	CannotRun(*program.Program) bool
}

// A FullKernel is a Backend whose boxes run on Linux itself unless their spec asks for another
// runtime. It is what Paddock recommends when a box lacks a feature.
type FullKernel interface {
	HasFullKernel()
}
