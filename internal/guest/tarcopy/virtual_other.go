//go:build !linux

package tarcopy

// isVirtual reports whether a folder's content is made up by the kernel.
func isVirtual(folder string) bool { return folder == "/dev" }
