//go:build linux

package embedded

import "paddock/internal/backendkit/program"

// CannotRun implements ability.ProgramChecker.
func (b *box) CannotRun(p *program.Program) bool { return p.NeedsLinuxItself() }
