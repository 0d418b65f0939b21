package probe

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/socket"
)

// Attempts wait in steps, not by the clock, so that a box which is starved of
// CPU waits for longer. The steps together cover TCP's first retransmission.
const (
	attemptStep  = 20 * time.Millisecond
	attemptSteps = 100
	// resendSteps is the number of steps between two copies of a datagram.
	resendSteps = attemptSteps / 4
)

// An attempt tries one path to one target, by TCP or UDP.
type attempt struct {
	fd       int
	target   netip.AddrPort
	datagram bool
	// message is what to send. If it is nil, the attempt only connects.
	message []byte

	connected bool // only for TCP
	reply     []byte
}

// beginAttempt opens the socket for an attempt. An empty device leaves the path to the routing table.
func beginAttempt(kind int, device string, target netip.AddrPort, message []byte) (*attempt, error) {
	fd, err := socket.Begin(kind, device, target)
	if err != nil {
		return nil, err
	}
	return &attempt{fd: fd, target: target, datagram: kind == unix.SOCK_DGRAM, message: message}, nil
}

// advance takes one step without blocking, and reports whether there is nothing more to wait for.
func (a *attempt) advance(step int) (over bool) {
	switch {
	case a.datagram && step%resendSteps == 0:
		if _, err := unix.Write(a.fd, a.message); err != nil {
			return true
		}
	case !a.datagram && !a.connected:
		polled := []unix.PollFd{{Fd: int32(a.fd), Events: unix.POLLOUT}}
		_, _ = unix.Poll(polled, 0)
		a.connected = socket.Connected(a.fd)
		if !a.connected {
			failed := polled[0].Revents != 0
			return failed
		}
		if a.message == nil {
			return true
		}
		_, _ = unix.Write(a.fd, a.message)
	}
	reply := make([]byte, 1500)
	n, err := unix.Read(a.fd, reply)
	a.reply = reply[:max(n, 0)]
	return !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR)
}

// runAttempts advances all the attempts together, until each is over or the steps run out.
func runAttempts(attempts []*attempt) {
	waiting := slices.Clone(attempts)
	for step := 0; step < attemptSteps && len(waiting) > 0; step++ {
		waiting = slices.DeleteFunc(waiting, func(a *attempt) bool { return a.advance(step) })
		time.Sleep(attemptStep)
	}
}
