package daemon

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// dial begins a TCP connection, which connected then asks about.
func dial(to netip.AddrPort) (int, error) { return dialFrom("", to) }

// dialFrom is dial through one interface, unless device is empty.
func dialFrom(device string, to netip.AddrPort) (int, error) {
	return aim(unix.SOCK_STREAM, device, to)
}

// aim is dialFrom for a socket of any kind.
func aim(kind int, device string, to netip.AddrPort) (int, error) {
	family, address := sockaddr(to)
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return fd, err
	}
	if device != "" {
		if err := unix.BindToDevice(fd, device); err != nil {
			_ = unix.Close(fd)
			return -1, err
		}
	}
	_ = unix.Connect(fd, address)
	return fd, nil
}

func sockaddr(at netip.AddrPort) (family int, _ unix.Sockaddr) {
	if at.Addr().Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Port: int(at.Port()), Addr: at.Addr().As4()}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Port: int(at.Port()), Addr: at.Addr().As16()}
}

func connected(fd int) bool {
	_, err := unix.Getpeername(fd)
	return err == nil
}

// devices lists the interfaces other than loopback.
func devices() (names []string, err error) {
	table, err := os.ReadFile("/proc/net/dev")
	for line := range strings.Lines(string(table)) {
		if name, _, ok := strings.Cut(strings.TrimSpace(line), ":"); ok && name != "lo" {
			names = append(names, name)
		}
	}
	return names, err
}

// reachable tries every way to every target at once. Its sockets last until the program exits.
func reachable(targets []netip.AddrPort) ([]bool, error) {
	names, err := devices()
	if err != nil {
		return nil, err
	}
	var waiting []unix.PollFd
	targetOf := map[int32]int{}
	for i, target := range targets {
		ways := []string{""}
		if !target.Addr().IsLoopback() {
			ways = append(ways, names...)
		}
		for _, device := range ways {
			fd, err := dialFrom(device, target)
			if errors.Is(err, unix.EAFNOSUPPORT) || errors.Is(err, unix.ENODEV) {
				continue
			} else if err != nil {
				return nil, err
			}
			waiting, targetOf[int32(fd)] = append(waiting, unix.PollFd{Fd: int32(fd), Events: unix.POLLOUT}), i
		}
	}
	accepted := make([]bool, len(targets))
	for deadline, last := time.Now().Add(reachTime), false; len(waiting) > 0 && !last; {
		left := max(time.Until(deadline).Milliseconds(), 0)
		if _, err := unix.Poll(waiting, int(left)); errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return nil, err
		}
		for _, w := range waiting {
			if connected(int(w.Fd)) {
				accepted[targetOf[w.Fd]] = true
			}
		}
		waiting = slices.DeleteFunc(waiting, func(w unix.PollFd) bool { return w.Revents != 0 || accepted[targetOf[w.Fd]] })
		last = left == 0
	}
	return accepted, nil
}
