package daemon

import "paddock/internal/guest/wire"

// startInternalLocked reports false, since on Windows every command has a process.
func (*command) startInternalLocked(*wire.Request) bool { return false }
