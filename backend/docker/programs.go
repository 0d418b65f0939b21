package docker

import "paddock/internal/backendkit/program"

// HasFullKernel implements ability.FullKernel.
func (d *docker) HasFullKernel() {}

// CannotRun implements ability.ProgramChecker, for a container that has gVisor as its runtime.
func (b *box) CannotRun(p *program.Program) bool {
	if !b.from.sandbox.underGVisor(b.from.spec) {
		return false
	}
	if b.root == "" {
		// The emulators of an engine on another machine cannot be seen.
		return p.Is32BitX86() && b.info.Architecture == "x86_64"
	}
	return p.NeedsLinuxItself()
}
