package proxy

import (
	"bytes"
	"net/netip"
	"slices"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"paddock/backend"
)

// MTU is that of a box's link to its exit. Fragments are dropped, so it also bounds a datagram.
const MTU = 9000

const (
	udpIdle  = time.Minute
	udpQueue = 32
)

// Packet handles an IPv4 packet that is not TCP, without blocking or keeping
// it. send passes a packet to the box, and may be called later.
func (e *Exit) Packet(packet []byte, send func([]byte)) {
	ip := header.IPv4(packet)
	if !ip.IsValid(len(ip)) || ip.More() || ip.FragmentOffset() != 0 {
		return
	}
	from, to := netip.AddrFrom4(ip.SourceAddress().As4()), netip.AddrFrom4(ip.DestinationAddress().As4())
	if !to.IsGlobalUnicast() && !to.IsLinkLocalUnicast() && !to.IsLoopback() {
		return // a broadcast is for the link, where nobody else is
	}
	payload := ip.Payload()
	switch protocol := ip.TransportProtocol(); {
	case protocol == header.UDPProtocolNumber && len(payload) >= header.UDPMinimumSize:
		udp := header.UDP(payload)
		if !e.datagram(netip.AddrPortFrom(from, udp.SourcePort()), netip.AddrPortFrom(to, udp.DestinationPort()), udp.Payload(), send) {
			send(unreachable(ip, header.ICMPv4PortUnreachable))
		}
	case protocol == header.ICMPv4ProtocolNumber && len(payload) > 0 && header.ICMPv4(payload).Type() == header.ICMPv4Echo:
		e.gateway.mu.Lock()
		name := e.names.names[to]
		e.gateway.mu.Unlock()
		e.gateway.log.add(backend.Event{
			Kind: backend.EventConnect, Box: e.box, Name: name, Address: to.String(), Protocol: "icmp", Verdict: backend.Denied, Reason: "ICMP never passes the gateway",
		})
		send(unreachable(ip, header.ICMPv4AdminProhibited))
	}
}

// datagram reports whether the rules permit it.
func (e *Exit) datagram(from, to netip.AddrPort, data []byte, send func([]byte)) bool {
	reply := func(data []byte) { send(UDPPacket(to, from, data)) }
	if to.Port() == dnsPort {
		if answer := e.answer(data); answer != nil {
			reply(answer)
		}
		return true
	}
	g, key := e.gateway, [2]netip.AddrPort{from, to}
	g.mu.Lock()
	queue := e.datagrams[key]
	g.mu.Unlock()
	if queue == nil {
		f := e.admit(to, true)
		if f == nil {
			return false
		}
		queue = make(chan []byte, udpQueue)
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.closed {
			return false
		}
		e.datagrams[key] = queue
		g.workers.Go(func() {
			if f.Dial() {
				f.relayDatagrams(queue, reply)
			}
			g.mu.Lock()
			delete(e.datagrams, key)
			g.mu.Unlock()
			f.Close()
		})
	}
	select {
	case queue <- bytes.Clone(data):
	default:
	}
	return true
}

func (f *Flow) relayDatagrams(queue <-chan []byte, reply func([]byte)) {
	idle, ended := time.NewTimer(udpIdle), make(chan struct{})
	var down sync.WaitGroup
	defer down.Wait()
	defer f.outside.Close()
	down.Go(func() {
		defer close(ended)
		for data := make([]byte, MTU); ; idle.Reset(udpIdle) {
			n, err := f.outside.Read(data)
			if err != nil {
				return
			} else if n <= MTU-header.IPv4MinimumSize-header.UDPMinimumSize {
				f.received.Add(int64(n))
				reply(data[:n])
			}
		}
	})
	for ; ; idle.Reset(udpIdle) {
		select {
		case data := <-queue:
			n, _ := f.outside.Write(data)
			f.sent.Add(int64(n))
		case <-idle.C:
			return
		case <-ended:
			return
		}
	}
}

// IPv4 returns a packet with this payload.
func IPv4(from, to netip.Addr, protocol tcpip.TransportProtocolNumber, payload []byte) header.IPv4 {
	ip := header.IPv4(slices.Concat(make([]byte, header.IPv4MinimumSize), payload))
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(ip)), TTL: 64, Protocol: uint8(protocol), SrcAddr: tcpip.AddrFrom4(from.As4()), DstAddr: tcpip.AddrFrom4(to.As4()),
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	return ip
}

// UDPPacket leaves out the checksum, as IPv4 permits.
func UDPPacket(from, to netip.AddrPort, data []byte) []byte {
	udp := header.UDP(slices.Concat(make([]byte, header.UDPMinimumSize), data))
	udp.Encode(&header.UDPFields{SrcPort: from.Port(), DstPort: to.Port(), Length: uint16(len(udp))})
	return IPv4(from.Addr(), to.Addr(), header.UDPProtocolNumber, udp)
}

func unreachable(cause header.IPv4, code header.ICMPv4Code) []byte {
	icmp := header.ICMPv4(slices.Concat(make([]byte, header.ICMPv4MinimumSize), cause[:min(len(cause), 512)]))
	icmp.SetType(header.ICMPv4DstUnreachable)
	icmp.SetCode(code)
	icmp.SetChecksum(^checksum.Checksum(icmp, 0))
	return IPv4(netip.AddrFrom4(cause.DestinationAddress().As4()), netip.AddrFrom4(cause.SourceAddress().As4()), header.ICMPv4ProtocolNumber, icmp)
}
