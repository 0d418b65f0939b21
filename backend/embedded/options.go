// Package embedded runs each box in gVisor, which is built into the program.
// It needs no daemon and no root, but only Linux has it.
package embedded

// Options configure the backend.
type Options struct {
	// CacheDir holds images and gVisor's programs. It defaults to
	// $PADDOCK_CACHE_DIR, then to paddock under $XDG_CACHE_HOME.
	CacheDir string
	// WaiveLimits names stated limits ("cpu", "memory" or "all") that a box may go
	// without where they cannot be enforced. A memory limit can always be enforced.
	// The default is $PADDOCK_WAIVE_LIMITS.
	WaiveLimits []string
}
