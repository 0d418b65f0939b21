package probe

import (
	"errors"
	"io"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/socket"
)

// maxMessage is the most that a canary reads of one message.
const maxMessage = 256

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Canary listens on a free port of every address until its input ends, and
// reports each message that starts with the secret:
//
//	canary SECRET
func Canary(args []string) error {
	if len(args) != 1 {
		return errors.New("canary needs a secret")
	}
	c := canary{secret: args[0], reports: true}
	port, err := c.start(netip.IPv6Unspecified())
	if err != nil {
		port, err = c.start(netip.IPv4Unspecified())
	}
	if err != nil {
		return err
	}
	reportAddresses()
	report("port", strconv.Itoa(int(port)))
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// startControl starts a canary on loopback that reports nothing. A probe that cannot reach it proves nothing.
func startControl(secret string) (netip.AddrPort, error) {
	port, err := canary{secret: secret}.start(loopback)
	return netip.AddrPortFrom(loopback, port), err
}

// A canary echoes the TCP and UDP messages that start with its secret.
type canary struct {
	secret string
	// reports makes the canary report each such message before it echoes it.
	reports bool
}

// start serves TCP and UDP on one free port until the program ends.
func (c canary) start(at netip.Addr) (port uint16, err error) {
	tcp, udp, port, err := bindBoth(at)
	if err != nil {
		return 0, err
	}
	listener, err := socket.NewListener(tcp, 128)
	if err != nil {
		return 0, err
	}
	datagrams, err := socket.Pollable(udp).SyscallConn()
	if err != nil {
		return 0, err
	}
	go c.serveTCP(listener)
	go c.serveUDP(datagrams)
	return port, nil
}

// bindBoth returns a TCP and a UDP socket on the same free port.
func bindBoth(at netip.Addr) (tcp, udp int, port uint16, err error) {
	// A port that is free for TCP may be taken for UDP. Its TCP socket stays open, so that the next try gets another port.
	for range 10 {
		tcp, port, err = socket.Bind(unix.SOCK_STREAM, netip.AddrPortFrom(at, 0))
		if err != nil {
			break
		}
		udp, _, err = socket.Bind(unix.SOCK_DGRAM, netip.AddrPortFrom(at, port))
		if err == nil {
			break
		}
	}
	return tcp, udp, port, err
}

// hear reports a message if it starts with the secret, and returns whether it does.
func (c canary) hear(protocol string, message []byte) bool {
	if !strings.HasPrefix(string(message), c.secret) {
		return false
	}
	if c.reports {
		report("heard", protocol, string(message))
	}
	return true
}

func (c canary) serveTCP(listener *socket.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(time.Minute))
			message := make([]byte, maxMessage)
			n, _ := conn.Read(message)
			if c.hear("tcp", message[:n]) {
				_, _ = conn.Write(message[:n])
			}
		}()
	}
}

func (c canary) serveUDP(datagrams syscall.RawConn) {
	message := make([]byte, maxMessage)
	// Read calls the function again whenever the socket becomes readable.
	_ = datagrams.Read(func(fd uintptr) (done bool) {
		for {
			n, from, err := unix.Recvfrom(int(fd), message, 0)
			if errors.Is(err, unix.EAGAIN) {
				return false
			}
			if err == nil && c.hear("udp", message[:n]) {
				_ = unix.Sendto(int(fd), message[:n], 0, from)
			}
		}
	})
}
