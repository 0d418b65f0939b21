package socket

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// BeginTCP begins a TCP connection along the routing table. Connected says whether it has been accepted.
func BeginTCP(to netip.AddrPort) (fd int, err error) { return Begin(unix.SOCK_STREAM, "", to) }

// Begin connects a new non-blocking socket of any kind, without waiting for the outcome.
// If device is not empty, the socket sends only through the interface of that name.
func Begin(kind int, device string, to netip.AddrPort) (fd int, err error) {
	family, address := sockaddr(to)
	fd, err = unix.Socket(family, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return -1, err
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

// Connected reports whether a socket has a peer.
func Connected(fd int) bool {
	_, err := unix.Getpeername(fd)
	return err == nil
}

// Bind returns a new socket at an address, and its port. The port zero asks for any free one.
// An IPv6 socket takes IPv4 too.
func Bind(kind int, at netip.AddrPort) (fd int, port uint16, err error) {
	family, address := sockaddr(at)
	fd, err = unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, 0, err
	}
	if at.Addr().Is6() {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0)
	}
	if err := unix.Bind(fd, address); err != nil {
		_ = unix.Close(fd)
		return -1, 0, err
	}
	address, err = unix.Getsockname(fd)
	switch bound := address.(type) {
	case *unix.SockaddrInet4:
		port = uint16(bound.Port)
	case *unix.SockaddrInet6:
		port = uint16(bound.Port)
	}
	return fd, port, err
}

func sockaddr(at netip.AddrPort) (family int, address unix.Sockaddr) {
	if at.Addr().Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Port: int(at.Port()), Addr: at.Addr().As4()}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Port: int(at.Port()), Addr: at.Addr().As16()}
}
