//go:build linux

package bridge

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"paddock/internal/gateway/proxy"
)

const (
	maxFrame      = header.EthernetMinimumSize + proxy.MTU
	handshakeTime = 10 * time.Second
)

// A handshake is a connection between its SYN and its acceptance.
type handshake struct {
	repeats chan []byte
	conn    *net.TCPConn
	done    chan struct{} // closed once there is a conn
}

// A listener exists while connections to its port are being accepted.
type listener struct {
	*net.TCPListener
	users int
}

func (l *link) receive() {
	for frame := make([]byte, maxFrame); ; {
		n, err := l.tap.Read(frame)
		if errors.Is(err, os.ErrClosed) {
			return
		} else if err == nil {
			l.take(frame[:n])
		}
	}
}

func (l *link) take(frame []byte) {
	if len(frame) < header.EthernetMinimumSize || header.Ethernet(frame).Type() != header.IPv4ProtocolNumber {
		return
	}
	ip := header.IPv4(frame[header.EthernetMinimumSize:])
	if !ip.IsValid(len(ip)) || ip.More() || ip.FragmentOffset() != 0 {
		return
	}
	from, to := netip.AddrFrom4(ip.SourceAddress().As4()), netip.AddrFrom4(ip.DestinationAddress().As4())
	switch segment := header.TCP(ip.Payload()); {
	case from != l.From:
	case ip.TransportProtocol() != header.TCPProtocolNumber:
		l.exit.Packet(ip, l.send)
	case len(segment) >= header.TCPMinimumSize && segment.Flags()&(header.TCPFlagSyn|header.TCPFlagAck|header.TCPFlagRst) == header.TCPFlagSyn:
		l.connect(ends{netip.AddrPortFrom(from, segment.SourcePort()), netip.AddrPortFrom(to, segment.DestinationPort())}, segment)
	}
}

// send passes a packet to the link's kernel, for the box or for itself.
func (l *link) send(packet []byte) {
	_ = control(l.raw, func(fd int) error {
		return unix.Sendto(fd, packet, 0, &unix.SockaddrInet4{Addr: header.IPv4(packet).DestinationAddress().As4()})
	})
}

// seal gives a segment its IP header and checksum, which a veth leaves unfinished.
func seal(from, to netip.Addr, segment header.TCP) []byte {
	ip := proxy.IPv4(from, to, header.TCPProtocolNumber, segment)
	segment = ip.Payload()
	segment.SetChecksum(0)
	segment.SetChecksum(^checksum.Checksum(segment, header.PseudoHeaderChecksum(header.TCPProtocolNumber, ip.SourceAddress(), ip.DestinationAddress(), uint16(len(segment)))))
	return ip
}

func (l *link) refuse(e ends, syn header.TCP) {
	reset := header.TCP(make([]byte, header.TCPMinimumSize))
	reset.Encode(&header.TCPFields{
		SrcPort: e[1].Port(), DstPort: e[0].Port(), AckNum: syn.SequenceNumber() + 1, DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagRst | header.TCPFlagAck,
	})
	l.send(seal(e[1].Addr(), e[0].Addr(), reset))
}

func (l *link) connect(e ends, syn header.TCP) {
	syn = slices.Clone(syn)
	l.mu.Lock()
	defer l.mu.Unlock()
	if h := l.pending[e]; h != nil {
		select {
		case h.repeats <- syn:
		default:
		}
		return
	}
	flow := l.exit.Admit(e[1])
	if flow == nil {
		l.refuse(e, syn)
		return
	}
	h := &handshake{repeats: make(chan []byte, 1), done: make(chan struct{})}
	l.pending[e] = h
	go func() {
		defer flow.Close()
		if flow.Dial() {
			l.shake(e, syn, h, flow)
		}
		l.mu.Lock()
		delete(l.pending, e)
		l.mu.Unlock()
		if h.conn == nil {
			l.refuse(e, syn)
		} else {
			flow.Relay(h.conn, func() { proxy.Reset(h.conn) })
		}
	}()
}

// shake lets the kernel have a SYN. If the box answers, h gets the connection.
func (l *link) shake(e ends, syn header.TCP, h *handshake, flow *proxy.Flow) {
	if l.listen(e[1].Port()) != nil {
		return
	}
	defer l.release(e[1].Port())
	for late := time.After(handshakeTime); ; {
		l.send(seal(e[0].Addr(), e[1].Addr(), syn))
		select {
		case syn = <-h.repeats:
		case <-h.done:
			return
		case <-late:
			return
		case <-flow.Done():
			return
		}
	}
}

func (l *link) listen(port uint16) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.listeners[port] == nil {
		config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
			failure := raw.Control(func(fd uintptr) {
				// The link is never congested, and a host's default of BBR would pace it with timers.
				_ = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
				err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1)
			})
			return errors.Join(failure, err)
		}}
		config.SetMultipathTCP(false)
		var opened net.Listener
		if err := within(func() error { return join(l.namespace) }, func() (err error) {
			opened, err = config.Listen(context.Background(), "tcp4", ":"+strconv.Itoa(int(port)))
			return err
		}); err != nil {
			return err
		}
		l.listeners[port] = &listener{TCPListener: opened.(*net.TCPListener)}
		go l.accept(l.listeners[port])
	}
	l.listeners[port].users++
	return nil
}

func (l *link) release(port uint16) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.listeners[port].users--; l.listeners[port].users == 0 {
		l.listeners[port].Close()
		delete(l.listeners, port)
	}
}

func (l *link) accept(from *listener) {
	address := func(a net.Addr) netip.AddrPort { return netip.MustParseAddrPort(a.String()) }
	for {
		conn, err := from.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors
			continue
		}
		l.mu.Lock()
		if h := l.pending[ends{address(conn.RemoteAddr()), address(conn.LocalAddr())}]; h != nil && h.conn == nil {
			h.conn = conn
			close(h.done)
		} else {
			proxy.Reset(conn)
		}
		l.mu.Unlock()
	}
}
