//go:build !linux

package cli

// Docker is the only local backend here, and its engine sets the limits.
func canLimit() bool { return true }
