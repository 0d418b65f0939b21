package transfer

import (
	"os"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/socket"
)

// dialLoopback tries IPv4, and then IPv6.
func dialLoopback(port int) (*os.File, error) {
	targets := []struct {
		family  int
		address unix.Sockaddr
	}{
		{unix.AF_INET, &unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}},
		{unix.AF_INET6, &unix.SockaddrInet6{Port: port, Addr: [16]byte{15: 1}}},
	}
	for _, target := range targets {
		fd, err := unix.Socket(target.family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			continue
		}
		if unix.Connect(fd, target.address) == nil {
			_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
			return socket.Pollable(fd), nil
		}
		_ = unix.Close(fd)
	}
	return nil, errNoListener
}

func spliceStdio(conn *os.File) error { return socket.SpliceStdio(conn) }
