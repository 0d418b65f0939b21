//go:build linux

package embedded

import "paddock/backend"

func (e *embedded) Traits() backend.Traits { return backend.Traits{} }
