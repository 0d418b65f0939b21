//go:build linux

package cgroup

import (
	"testing"

	"golang.org/x/sys/unix"
)

// Only a package's initialisation is sure to run on the main thread.
var callersThread, worksThread = threadsOfACall()

func threadsOfACall() (caller, work int) {
	id := make(chan int, 1)
	onThread(func() bool {
		id <- unix.Gettid()
		return true
	})
	return unix.Gettid(), <-id
}

func TestTheMainThreadNeverJoinsAGroup(t *testing.T) {
	if callersThread != unix.Getpid() {
		t.Fatal("the control: the call was not made on the main thread")
	}
	if worksThread == unix.Getpid() {
		t.Error("the work ran on the main thread")
	}
}
