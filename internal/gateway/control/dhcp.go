//go:build linux

package control

import (
	"math"
	"net"
	"net/netip"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"paddock/internal/gateway/proxy"
)

// answerDHCP reports whether the packet was for a DHCP server. Leases never run
// out, so a box keeps its address across a snapshot, and without this server.
func (p *port) answerDHCP(ip header.IPv4) bool {
	udp := header.UDP(ip.Payload())
	if ip.TransportProtocol() != header.UDPProtocolNumber || ip.FragmentOffset() != 0 || len(udp) < header.UDPMinimumSize ||
		udp.SourcePort() != dhcpv4.ClientPort || udp.DestinationPort() != dhcpv4.ServerPort {
		return false
	}
	request, err := dhcpv4.FromBytes(udp.Payload())
	if err != nil {
		return true
	}
	lease, known := p.Leases[request.ClientHWAddr.String()]
	if !known {
		return true
	}
	address, server, kind := net.IP(lease.Address.Addr().AsSlice()), net.IP(lease.Server.AsSlice()), dhcpv4.MessageTypeAck
	switch wanted, chosen := request.RequestedIPAddress(), request.ServerIdentifier(); {
	case request.MessageType() == dhcpv4.MessageTypeDiscover:
		kind = dhcpv4.MessageTypeOffer
	case request.MessageType() != dhcpv4.MessageTypeRequest, chosen != nil && !chosen.Equal(server):
		return true
	case wanted != nil && !wanted.Equal(address):
		kind = dhcpv4.MessageTypeNak // it remembers a lease from its template's time
	}
	options := []dhcpv4.Modifier{dhcpv4.WithMessageType(kind), dhcpv4.WithOption(dhcpv4.OptServerIdentifier(server))}
	if kind != dhcpv4.MessageTypeNak {
		options = append(options, dhcpv4.WithYourIP(address), dhcpv4.WithNetmask(net.CIDRMask(lease.Address.Bits(), 32)), dhcpv4.WithLeaseTime(math.MaxUint32))
	}
	if kind != dhcpv4.MessageTypeNak && p.route != nil {
		options = append(options, dhcpv4.WithRouter(server), dhcpv4.WithDNS(server))
	}
	if reply, err := dhcpv4.NewReplyFromRequest(request, options...); err == nil {
		everyone := netip.AddrPortFrom(netip.AddrFrom4(header.IPv4Broadcast.As4()), dhcpv4.ClientPort)
		p.send([]byte(header.EthernetBroadcastAddress), header.IPv4ProtocolNumber, proxy.UDPPacket(netip.AddrPortFrom(lease.Server, dhcpv4.ServerPort), everyone, reply.ToBytes()))
	}
	if kind == dhcpv4.MessageTypeAck {
		p.leased(request.ClientHWAddr.String())
	}
	return true
}
