package daemon

import (
	"os"
	"os/signal"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/socket"
)

// A notifier waits for the next change to a folder's files, or to the folders that lead to it. It may also wake for nothing.
type notifier interface {
	wait(deadline time.Time)
	close()
}

// notifyOfChange returns the best notifier that the box allows.
//
// It prefers dnotify. Linux allows a user only 128 inotify instances in all containers together, so guests that
// held one each would leave none for the agents. gVisor has no dnotify, but there each box has its own inotify.
func notifyOfChange(dir string) notifier {
	if n, err := newDnotifier(dir); err == nil {
		return n
	}
	if n, err := newInotifier(dir); err == nil {
		return n
	}
	return timedNotifier{}
}

// foldersAbove lists the folders that lead to an absolute path.
func foldersAbove(dir string) (above []string) {
	for parent := path.Dir(dir); parent != dir; dir, parent = parent, path.Dir(parent) {
		above = append(above, parent)
	}
	return above
}

// The events of fcntl's F_NOTIFY.
const (
	dnModify = 0x02
	dnCreate = 0x04
	dnDelete = 0x08
	dnAttrib = 0x20
)

// A dnotifier gets SIGIO from the kernel. So does every other one in the guest.
type dnotifier struct {
	signals chan os.Signal
	folders []int
}

func newDnotifier(dir string) (*dnotifier, error) {
	n := &dnotifier{signals: make(chan os.Signal, 1)}
	signal.Notify(n.signals, unix.SIGIO)
	if err := n.add(dir, dnModify|dnCreate|dnDelete|dnAttrib); err != nil {
		n.close()
		return nil, err
	}
	for _, above := range foldersAbove(dir) {
		_ = n.add(above, dnDelete) // a rename counts too; the user may have no right to read this folder
	}
	return n, nil
}

func (n *dnotifier) add(dir string, events int) error {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	n.folders = append(n.folders, fd)
	_, err = unix.FcntlInt(uintptr(fd), unix.F_NOTIFY, events)
	return err
}

func (n *dnotifier) wait(deadline time.Time) {
	select {
	case <-n.signals:
	case <-time.After(time.Until(deadline)):
	}
}

func (n *dnotifier) close() {
	for _, fd := range n.folders {
		_ = unix.Close(fd)
	}
	signal.Stop(n.signals)
}

// An inotifier waits for one event from an inotify instance of its own.
type inotifier struct{ events *os.File }

func newInotifier(dir string) (*inotifier, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	const gone = unix.IN_MOVE_SELF | unix.IN_DELETE_SELF
	const changed = unix.IN_MODIFY | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_ATTRIB
	if _, err := unix.InotifyAddWatch(fd, dir, gone|changed); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	for _, above := range foldersAbove(dir) {
		_, _ = unix.InotifyAddWatch(fd, above, gone) // the user may have no right to read this folder
	}
	return &inotifier{socket.Pollable(fd)}, nil
}

func (n *inotifier) wait(deadline time.Time) {
	_ = n.events.SetReadDeadline(deadline)
	_, _ = n.events.Read(make([]byte, unix.SizeofInotifyEvent+unix.NAME_MAX+1))
}

func (n *inotifier) close() { n.events.Close() }

// A timedNotifier is for a box that has neither dnotify nor any inotify left. It wakes after a fixed time.
type timedNotifier struct{}

func (timedNotifier) wait(deadline time.Time) {
	time.Sleep(min(time.Until(deadline), 50*time.Millisecond))
}

func (timedNotifier) close() {}
