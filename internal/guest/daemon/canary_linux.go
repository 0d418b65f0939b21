package daemon

import (
	"errors"
	"io"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// tell prints one line of a probe's findings: a kind, and quoted fields.
func tell(kind string, fields ...string) {
	for _, field := range fields {
		kind += "\t" + strconv.Quote(field)
	}
	_, _ = os.Stdout.WriteString(kind + "\n")
}

// runCanary listens on a free port of every address until its input ends, and
// tells of each message that starts with the secret:
//
//	canary SECRET
func runCanary(args []string) error {
	if len(args) != 1 {
		return errors.New("canary needs a secret")
	}
	heard := func(protocol, message string) { tell("heard", protocol, message) }
	port, err := startCanary(netip.IPv6Unspecified(), args[0], heard)
	if err != nil {
		port, err = startCanary(netip.IPv4Unspecified(), args[0], heard)
	}
	if err != nil {
		return err
	}
	tellAddresses()
	tell("port", strconv.Itoa(int(port)))
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// startCanary serves TCP and UDP on one port until the program ends. It sends
// back what it hears, once it has told of it.
func startCanary(at netip.Addr, secret string, heard func(protocol, message string)) (port uint16, err error) {
	var stream, datagrams int
	for range 10 { // the port may be taken for UDP
		if stream, port, err = bound(unix.SOCK_STREAM, at, 0); err != nil {
			return 0, err
		} else if datagrams, _, err = bound(unix.SOCK_DGRAM, at, port); err == nil {
			break
		}
	}
	if err = errors.Join(err, unix.Listen(stream, 128)); err != nil {
		return 0, err
	}
	ours := func(protocol string, message []byte) bool {
		if strings.HasPrefix(string(message), secret) {
			heard(protocol, string(message))
			return true
		}
		return false
	}
	socket, err := pollable(stream).SyscallConn()
	if err != nil {
		return 0, err
	}
	go func() {
		for l := (listener{socket}); ; {
			conn, err := l.accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				message := make([]byte, 256)
				_ = conn.SetDeadline(time.Now().Add(time.Minute))
				if n, _ := conn.Read(message); ours("tcp", message[:n]) {
					_, _ = conn.Write(message[:n])
				}
			}()
		}
	}()
	ear, err := pollable(datagrams).SyscallConn()
	if err != nil {
		return 0, err
	}
	go func() {
		message := make([]byte, 256)
		_ = ear.Read(func(fd uintptr) bool {
			for {
				n, from, err := unix.Recvfrom(int(fd), message, 0)
				if errors.Is(err, unix.EAGAIN) {
					return false
				} else if err == nil && ours("udp", message[:n]) {
					_ = unix.Sendto(int(fd), message[:n], 0, from)
				}
			}
		})
	}()
	return port, nil
}

// bound returns a socket at a port or, for zero, at any that is free.
func bound(kind int, at netip.Addr, port uint16) (fd int, _ uint16, err error) {
	family, address := sockaddr(netip.AddrPortFrom(at, port))
	if fd, err = unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0); err != nil {
		return 0, 0, err
	} else if at.Is6() {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0)
	}
	if err = unix.Bind(fd, address); err == nil {
		address, err = unix.Getsockname(fd)
	}
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		port = uint16(a.Port)
	case *unix.SockaddrInet6:
		port = uint16(a.Port)
	}
	return fd, port, err
}
