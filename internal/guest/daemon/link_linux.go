package daemon

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/podlink"
)

const (
	linkName = "paddock0"
	linkTime = time.Minute
)

// runLink carries a pod's packets to its gateway, over one TCP connection:
//
//	link FILE
//
// FILE holds the gateway's address, the box's token, and the addresses to leave
// on the pod's own network. The link enforces nothing: without it a pod has no way out.
func runLink(args []string) error {
	if len(args) != 1 {
		return errors.New("link needs a file")
	}
	text, err := os.ReadFile(args[0])
	fields := strings.Fields(string(text))
	if err != nil || len(fields) < 2 {
		return errors.Join(errors.New("the link has no settings"), err)
	}
	gateway, err := netip.ParseAddrPort(fields[0])
	if err != nil {
		return err
	}
	direct := []netip.Addr{gateway.Addr()}
	for _, field := range fields[2:] {
		address, err := netip.ParseAddr(field)
		if err != nil {
			return err
		}
		direct = append(direct, address)
	}
	conn := reach(gateway, fields[1])
	if conn == nil {
		return fmt.Errorf("the gateway at %s does not answer", gateway)
	}
	device, err := openTunnel()
	if err != nil {
		return fmt.Errorf("making a tun device: %w", err)
	} else if err := divert(direct); err != nil {
		return fmt.Errorf("routing to the gateway: %w", err)
	}
	// From here on it never exits. That would be a fault, and root in the box can break the device.
	var current atomic.Pointer[os.File]
	current.Store(conn)
	go func() {
		for packet := make([]byte, 1<<16); ; {
			n, err := device.Read(packet)
			if err != nil {
				time.Sleep(time.Second)
			} else if n >= podlink.HeaderSize && packet[0]>>4 == 4 && int(binary.BigEndian.Uint16(packet[2:])) == n {
				_, _ = current.Load().Write(packet[:n])
			}
		}
	}()
	for ; ; current.Store(conn) {
		_ = podlink.ReadPackets(bufio.NewReaderSize(conn, 1<<16), func(packet []byte) { _, _ = device.Write(packet) })
		for conn.Close(); ; {
			time.Sleep(time.Second)
			if conn = reach(gateway, fields[1]); conn != nil {
				break
			}
		}
	}
}

// reach returns a connection that the gateway has accepted, or nil.
func reach(gateway netip.AddrPort, token string) *os.File {
	for deadline := time.Now().Add(linkTime); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		fd, err := dial(gateway)
		if err != nil {
			continue
		}
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
		conn := pollable(fd)
		_ = conn.SetDeadline(time.Now().Add(2 * time.Second))
		if _, err = conn.WriteString(token); err == nil {
			_, err = io.ReadFull(conn, make([]byte, 1))
		}
		if err == nil && conn.SetDeadline(time.Time{}) == nil {
			return conn
		}
		conn.Close()
	}
	return nil
}

func openTunnel() (*os.File, error) {
	const path = "/dev/net/tun"
	// gVisor has the device already.
	_ = os.Mkdir("/dev/net", 0o755)
	_ = unix.Mknod(path, unix.S_IFCHR|0o600, int(unix.Mkdev(10, 200)))
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	request, _ := unix.NewIfreq(linkName)
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return nil, err
	}
	return pollable(fd), nil
}

// runLinked returns once the link's last route is there. The kubelet starts the box after that.
func runLinked([]string) error {
	for deadline := time.Now().Add(linkTime); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if _, _, found := findRoute(upperHalf); found {
			return nil
		}
	}
	return errors.New("the link to the gateway did not come up")
}
