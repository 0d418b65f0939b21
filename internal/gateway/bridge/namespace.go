//go:build linux

package bridge

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// homeNamespace is the network namespace that this process started in.
var homeNamespace = sync.OnceValues(func() (*os.File, error) { return os.Open(threadNamespace) })

// newNamespace makes a network namespace, which lasts while the file or any socket in it is open.
func newNamespace() (namespace *os.File, err error) {
	unshare := func() error { return unix.Unshare(unix.CLONE_NEWNET) }
	err = visit(unshare, func() (err error) {
		namespace, err = os.Open(threadNamespace)
		return err
	})
	return namespace, err
}

// inNamespace calls do in a network namespace.
func inNamespace(namespace *os.File, do func() error) error {
	return visit(func() error { return setNamespace(namespace) }, do)
}

// visit calls do in the namespace that enter moves this thread to, and then moves the thread back.
func visit(enter, do func() error) error {
	home, err := homeNamespace()
	if err != nil {
		return err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := enter(); err != nil {
		return err
	}
	defer func() {
		if err := setNamespace(home); err != nil {
			panic(err) // this thread would go on to dial in the wrong network
		}
	}()
	return do()
}

func setNamespace(namespace *os.File) error {
	return withDescriptor(namespace, func(fd int) error { return unix.Setns(fd, unix.CLONE_NEWNET) })
}

// withDescriptor calls do with a descriptor that cannot be closed and reused meanwhile.
func withDescriptor(c syscall.Conn, do func(fd int) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	failure := raw.Control(func(fd uintptr) { err = do(int(fd)) })
	return errors.Join(failure, err)
}
