//go:build linux

package main

import "runtime"

// The signal that ends this process with its parent is set only on the first
// thread. Were runsc to start from another, it would outlive its owner.
func init() { runtime.LockOSThread() }
