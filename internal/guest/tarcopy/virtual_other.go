//go:build !linux

package tarcopy

// isVirtual reports whether a directory's content is made up by the kernel.
func isVirtual(dir string) bool { return dir == "/dev" }
