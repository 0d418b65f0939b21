package daemon

import (
	"errors"
	"strconv"

	"golang.org/x/sys/unix"
)

// runConnect joins standard input and output to a port on the box's loopback: connect PORT.
func runConnect(args []string) error {
	return dialLoopback(args, func(fd int) error { return spliceStdio(pollable(fd)) })
}

// runKnock only finds out whether something listens.
func runKnock(args []string) error { return dialLoopback(args, unix.Close) }

func dialLoopback(args []string, use func(fd int) error) error {
	if len(args) != 1 {
		return errors.New("connect needs a port")
	}
	port, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	for _, to := range []struct {
		family  int
		address unix.Sockaddr
	}{
		{unix.AF_INET, &unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}},
		{unix.AF_INET6, &unix.SockaddrInet6{Port: port, Addr: [16]byte{15: 1}}},
	} {
		if fd, err := unix.Socket(to.family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err == nil && unix.Connect(fd, to.address) == nil {
			_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
			return use(fd)
		}
	}
	return errors.New("nothing listens there on the box's loopback")
}
