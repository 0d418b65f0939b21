//go:build linux

package control

import (
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"paddock/internal/gateway/netstack"
	"paddock/internal/gateway/proxy"
)

// A port serves one Segment from a packet socket. The NIC has no address, so
// the kernel of the gateway's machine takes no part.
type port struct {
	Segment
	mac    net.HardwareAddr
	file   *os.File
	route  func(packet []byte)    // nil without an exit
	box    atomic.Pointer[[]byte] // the hardware address that last used the exit
	leased func(mac string)
}

func (s *server) serveSegment(segment Segment, exit *proxy.Exit) error {
	link, err := raise(segment.MAC)
	if err != nil {
		return err
	}
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	p := &port{Segment: segment, mac: link.Attrs().HardwareAddr, file: os.NewFile(uintptr(fd), ""), leased: s.noteLease}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 4<<20)
	if exit != nil {
		if p.route, err = netstack.NewRouter(exit, func(packet []byte) { p.send(*p.box.Load(), header.IPv4ProtocolNumber, packet) }); err != nil {
			return err
		}
	}
	everything := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
	if err := unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everything, Ifindex: link.Attrs().Index}); err != nil {
		return err
	}
	go func() {
		// A virtual NIC joins a stream's frames, up to 64 KiB.
		for frame := make([]byte, 65<<10); ; {
			if n, err := p.file.Read(frame); err != nil {
				time.Sleep(100 * time.Millisecond)
			} else if n >= header.EthernetMinimumSize {
				p.take(frame[:n])
			}
		}
	}()
	return nil
}

func (p *port) send(to []byte, kind tcpip.NetworkProtocolNumber, payload []byte) {
	_, _ = p.file.Write(slices.Concat(to, p.mac, binary.BigEndian.AppendUint16(nil, uint16(kind)), payload))
}

func (p *port) take(frame header.Ethernet) {
	to, from, payload := []byte(frame[:6]), []byte(frame[6:12]), []byte(frame[header.EthernetMinimumSize:])
	switch arp, ip := header.ARP(payload), header.IPv4(payload); {
	case frame.Type() == header.ARPProtocolNumber && arp.IsValid() && arp.Op() == header.ARPRequest:
		if asked, _ := netip.AddrFromSlice(arp.ProtocolAddressTarget()); p.route != nil && slices.Contains(p.Routers, asked) {
			p.send(from, header.ARPProtocolNumber, slices.Concat(payload[:7], []byte{byte(header.ARPReply)}, p.mac, asked.AsSlice(), payload[8:18]))
		}
	case frame.Type() != header.IPv4ProtocolNumber || !ip.IsValid(len(ip)):
	case p.answerDHCP(ip):
	case p.route != nil && bytes.Equal(to, p.mac):
		if last := p.box.Load(); last == nil || !bytes.Equal(*last, from) {
			p.box.Store(new(bytes.Clone(from)))
		}
		p.route(ip[:ip.TotalLength()])
	}
}
