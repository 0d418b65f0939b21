package proxy

import (
	"net/netip"
	"slices"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// IPv4 returns a packet with this payload.
func IPv4(from, to netip.Addr, protocol tcpip.TransportProtocolNumber, payload []byte) header.IPv4 {
	ip := header.IPv4(slices.Concat(make([]byte, header.IPv4MinimumSize), payload))
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(ip)),
		TTL:         64,
		Protocol:    uint8(protocol),
		SrcAddr:     tcpip.AddrFrom4(from.As4()),
		DstAddr:     tcpip.AddrFrom4(to.As4()),
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	return ip
}

// UDPPacket returns a packet with one datagram. It leaves out the UDP checksum, as IPv4 permits.
func UDPPacket(from, to netip.AddrPort, data []byte) []byte {
	udp := header.UDP(slices.Concat(make([]byte, header.UDPMinimumSize), data))
	udp.Encode(&header.UDPFields{SrcPort: from.Port(), DstPort: to.Port(), Length: uint16(len(udp))})
	return IPv4(from.Addr(), to.Addr(), header.UDPProtocolNumber, udp)
}

// unreachable returns the ICMP error that answers cause.
func unreachable(cause header.IPv4, code header.ICMPv4Code) []byte {
	icmp := header.ICMPv4(slices.Concat(make([]byte, header.ICMPv4MinimumSize), cause[:min(len(cause), 512)]))
	icmp.SetType(header.ICMPv4DstUnreachable)
	icmp.SetCode(code)
	icmp.SetChecksum(^checksum.Checksum(icmp, 0))
	from := netip.AddrFrom4(cause.DestinationAddress().As4())
	to := netip.AddrFrom4(cause.SourceAddress().As4())
	return IPv4(from, to, header.ICMPv4ProtocolNumber, icmp)
}
