package proxy

import (
	"bytes"
	"net/netip"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/header"

	"paddock/backend"
	"paddock/internal/gateway/allowlist"
)

// MTU is that of a box's link to its gateway. Fragments are dropped, so it also bounds a datagram.
const MTU = 9000

const (
	udpIdle  = time.Minute
	udpQueue = 32
)

// udpEndpoints identifies a UDP flow as the box sees it.
type udpEndpoints struct{ box, host netip.AddrPort }

// Packet handles an IPv4 packet that is not TCP, without blocking or keeping
// it. send passes a packet to the box, and may be called later.
func (e *Egress) Packet(packet []byte, send func([]byte)) {
	ip := header.IPv4(packet)
	if !ip.IsValid(len(ip)) || ip.More() || ip.FragmentOffset() != 0 {
		return
	}
	from := netip.AddrFrom4(ip.SourceAddress().As4())
	to := netip.AddrFrom4(ip.DestinationAddress().As4())
	if !to.IsGlobalUnicast() && !to.IsLinkLocalUnicast() && !to.IsLoopback() {
		return // a broadcast is for the link, where nobody else is
	}
	payload := ip.Payload()
	switch protocol := ip.TransportProtocol(); {
	case protocol == header.UDPProtocolNumber && len(payload) >= header.UDPMinimumSize:
		udp := header.UDP(payload)
		ends := udpEndpoints{box: netip.AddrPortFrom(from, udp.SourcePort()), host: netip.AddrPortFrom(to, udp.DestinationPort())}
		if !e.handleDatagram(ends, udp.Payload(), send) {
			send(unreachable(ip, header.ICMPv4PortUnreachable))
		}
	case protocol == header.ICMPv4ProtocolNumber && len(payload) > 0 && header.ICMPv4(payload).Type() == header.ICMPv4Echo:
		e.recordPing(to)
		send(unreachable(ip, header.ICMPv4AdminProhibited))
	}
}

func (e *Egress) recordPing(to netip.Addr) {
	e.gateway.mu.Lock()
	name := e.names.names[to]
	e.gateway.mu.Unlock()
	e.gateway.log.add(backend.Event{
		Kind:     backend.EventConnect,
		Box:      e.box,
		Name:     name,
		Address:  to.String(),
		Protocol: "icmp",
		Verdict:  backend.Denied,
		Reason:   "ICMP never passes the gateway",
	})
}

// handleDatagram reports whether the datagram was allowed. One that finds its flow's queue full is dropped.
func (e *Egress) handleDatagram(ends udpEndpoints, data []byte, send func([]byte)) bool {
	reply := func(data []byte) { send(UDPPacket(ends.host, ends.box, data)) }
	if ends.host.Port() == dnsPort {
		if answer := e.answer(data); answer != nil {
			reply(answer)
		}
		return true
	}
	e.gateway.mu.Lock()
	queue := e.datagrams[ends]
	e.gateway.mu.Unlock()
	if queue == nil {
		queue = e.openUDP(ends, reply)
	}
	if queue == nil {
		return false
	}
	select {
	case queue <- bytes.Clone(data):
	default:
	}
	return true
}

// openUDP starts a flow, and returns its queue of datagrams for the host. It returns nil if the flow is denied.
func (e *Egress) openUDP(ends udpEndpoints, reply func([]byte)) chan []byte {
	f := e.open(allowlist.Target{Address: ends.host.Addr(), Port: ends.host.Port(), UDP: true})
	if f == nil {
		return nil
	}
	g := e.gateway
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return nil
	}
	queue := make(chan []byte, udpQueue)
	e.datagrams[ends] = queue
	g.workers.Go(func() {
		if f.Dial() {
			f.relayDatagrams(queue, reply)
		}
		g.mu.Lock()
		delete(e.datagrams, ends)
		g.mu.Unlock()
		f.Close()
	})
	return queue
}

// relayDatagrams carries a dialled flow until it is cut, fails or has been idle for udpIdle.
func (f *Flow) relayDatagrams(queue <-chan []byte, reply func([]byte)) {
	idle := time.NewTimer(udpIdle)
	ended := make(chan struct{})
	var replies sync.WaitGroup
	defer replies.Wait()
	defer f.outside.Close()
	replies.Go(func() {
		defer close(ended)
		data := make([]byte, MTU)
		for {
			n, err := f.outside.Read(data)
			if err != nil {
				return
			}
			if n <= MTU-header.IPv4MinimumSize-header.UDPMinimumSize {
				f.received.Add(int64(n))
				reply(data[:n])
			}
			idle.Reset(udpIdle)
		}
	})
	for {
		select {
		case data := <-queue:
			n, _ := f.outside.Write(data)
			f.sent.Add(int64(n))
			idle.Reset(udpIdle)
		case <-idle.C:
			return
		case <-ended:
			return
		}
	}
}
