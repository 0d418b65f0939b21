package paddock

import "paddock/internal/ability"

// trackResources follows what the box uses of this machine. It is called when a box
// starts or is revived, and the function that it returns is called when that box ends.
func (b *Box) trackResources() (stop func()) {
	if meter, ok := b.held.(ability.Meter); ok && !b.revived {
		trail := &b.sandbox.trail
		trail.mu.Lock()
		trail.meters[b.name] = meter
		trail.mu.Unlock()
	}
	return func() {}
}
