//go:build linux

package vmnic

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

	"paddock/internal/gateway/control"
	"paddock/internal/gateway/netstack"
	"paddock/internal/gateway/proxy"
)

// A port serves one segment from a packet socket. The NIC has no address, so
// the kernel of the gateway's VM takes no part.
type port struct {
	control.Segment
	mac     net.HardwareAddr
	socket  *os.File
	route   func(packet []byte)    // nil unless the segment is an egress network
	boxMAC  atomic.Pointer[[]byte] // the hardware address that last sent a packet to route
	onLease func(mac string)
}

// serveSegment starts a port. egress is nil unless the segment is an egress network.
func serveSegment(segment control.Segment, egress *proxy.Egress, onLease func(mac string)) error {
	link, err := bringUp(segment.MAC)
	if err != nil {
		return err
	}
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	p := &port{Segment: segment, mac: link.Attrs().HardwareAddr, socket: os.NewFile(uintptr(fd), ""), onLease: onLease}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 4<<20)
	if egress != nil {
		router, err := netstack.NewRouter(egress, netstack.RouterOptions{IgnoreChecksums: true, Send: p.sendToBox})
		if err != nil {
			return err
		}
		p.route = router.Route
	}
	allProtocols := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
	if err := unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: allProtocols, Ifindex: link.Attrs().Index}); err != nil {
		return err
	}
	go p.receive()
	return nil
}

func (p *port) receive() {
	// A virtual NIC joins a stream's frames, up to 64 KiB.
	frame := make([]byte, 65<<10)
	for {
		n, err := p.socket.Read(frame)
		if err != nil {
			time.Sleep(100 * time.Millisecond)
			continue
		}
		p.handleFrame(frame[:n])
	}
}

func (p *port) send(to []byte, protocol tcpip.NetworkProtocolNumber, payload []byte) {
	_, _ = p.socket.Write(slices.Concat(to, p.mac, binary.BigEndian.AppendUint16(nil, uint16(protocol)), payload))
}

func (p *port) sendToBox(packet []byte) {
	p.send(*p.boxMAC.Load(), header.IPv4ProtocolNumber, packet)
}

func (p *port) handleFrame(frame []byte) {
	if len(frame) < header.EthernetMinimumSize {
		return
	}
	to, from, payload := frame[:6], frame[6:12], frame[header.EthernetMinimumSize:]
	switch header.Ethernet(frame).Type() {
	case header.ARPProtocolNumber:
		p.answerARP(from, payload)
	case header.IPv4ProtocolNumber:
		p.handleIPv4(to, from, payload)
	}
}

// answerARP answers for the routers of an egress network, and for no other address.
func (p *port) answerARP(from, message []byte) {
	request := header.ARP(message)
	if p.route == nil || !request.IsValid() || request.Op() != header.ARPRequest {
		return
	}
	asked, _ := netip.AddrFromSlice(request.ProtocolAddressTarget())
	if !slices.Contains(p.Routers, asked) {
		return
	}
	beforeOperation, sender := message[:7], message[8:18]
	reply := slices.Concat(beforeOperation, []byte{byte(header.ARPReply)}, p.mac, asked.AsSlice(), sender)
	p.send(from, header.ARPProtocolNumber, reply)
}

func (p *port) handleIPv4(to, from []byte, ip header.IPv4) {
	switch {
	case !ip.IsValid(len(ip)):
	case isForDHCPServer(ip):
		p.answerDHCP(header.UDP(ip.Payload()).Payload())
	case p.route != nil && bytes.Equal(to, p.mac):
		if last := p.boxMAC.Load(); last == nil || !bytes.Equal(*last, from) {
			p.boxMAC.Store(new(bytes.Clone(from)))
		}
		p.route(ip[:ip.TotalLength()])
	}
}
