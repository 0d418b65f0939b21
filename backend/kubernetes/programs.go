package kubernetes

import (
	core "k8s.io/api/core/v1"

	"paddock/internal/backendkit/container"
	executable "paddock/internal/backendkit/program"
)

// CannotRun implements ability.ProgramChecker. A node's emulators cannot be seen, so only 32-bit x86 counts.
func (b *box) CannotRun(p *executable.Program) bool {
	class := b.manifest.(*core.Pod).Spec.RuntimeClassName
	return p.Is32BitX86() && class != nil && container.IsGVisor(*class)
}
