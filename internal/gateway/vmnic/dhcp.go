//go:build linux

package vmnic

import (
	"math"
	"net"
	"net/netip"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"paddock/internal/gateway/control"
	"paddock/internal/gateway/proxy"
)

func isForDHCPServer(ip header.IPv4) bool {
	udp := header.UDP(ip.Payload())
	return ip.TransportProtocol() == header.UDPProtocolNumber && ip.FragmentOffset() == 0 && len(udp) >= header.UDPMinimumSize &&
		udp.SourcePort() == dhcpv4.ClientPort && udp.DestinationPort() == dhcpv4.ServerPort
}

// answerDHCP answers only the NICs that have a lease.
func (p *port) answerDHCP(message []byte) {
	request, err := dhcpv4.FromBytes(message)
	if err != nil {
		return
	}
	mac := request.ClientHWAddr.String()
	lease, known := p.Leases[mac]
	if !known {
		return
	}
	kind := replyType(request, lease)
	if kind == dhcpv4.MessageTypeNone {
		return
	}
	if reply, err := dhcpv4.NewReplyFromRequest(request, p.replyOptions(kind, lease)...); err == nil {
		server := netip.AddrPortFrom(lease.Server, dhcpv4.ServerPort)
		everyone := netip.AddrPortFrom(netip.AddrFrom4(header.IPv4Broadcast.As4()), dhcpv4.ClientPort)
		p.send([]byte(header.EthernetBroadcastAddress), header.IPv4ProtocolNumber, proxy.UDPPacket(server, everyone, reply.ToBytes()))
	}
	if kind == dhcpv4.MessageTypeAck {
		p.onLease(mac)
	}
}

// replyType returns MessageTypeNone for a request that gets no reply.
func replyType(request *dhcpv4.DHCPv4, lease control.Lease) dhcpv4.MessageType {
	wantedAddress := request.RequestedIPAddress()
	chosenServer := request.ServerIdentifier()
	switch {
	case request.MessageType() == dhcpv4.MessageTypeDiscover:
		return dhcpv4.MessageTypeOffer
	case request.MessageType() != dhcpv4.MessageTypeRequest:
		return dhcpv4.MessageTypeNone
	case chosenServer != nil && !chosenServer.Equal(lease.Server.AsSlice()):
		return dhcpv4.MessageTypeNone
	case wantedAddress != nil && !wantedAddress.Equal(lease.Address.Addr().AsSlice()):
		return dhcpv4.MessageTypeNak // the box remembers a lease that its template had
	}
	return dhcpv4.MessageTypeAck
}

func (p *port) replyOptions(kind dhcpv4.MessageType, lease control.Lease) []dhcpv4.Modifier {
	server := net.IP(lease.Server.AsSlice())
	options := []dhcpv4.Modifier{dhcpv4.WithMessageType(kind), dhcpv4.WithOption(dhcpv4.OptServerIdentifier(server))}
	if kind == dhcpv4.MessageTypeNak {
		return options
	}
	options = append(options,
		dhcpv4.WithYourIP(lease.Address.Addr().AsSlice()),
		dhcpv4.WithNetmask(net.CIDRMask(lease.Address.Bits(), 32)),
		// A lease never expires, so a box keeps its address across a snapshot, and without this server.
		dhcpv4.WithLeaseTime(math.MaxUint32),
	)
	if p.route != nil {
		options = append(options, dhcpv4.WithRouter(server), dhcpv4.WithDNS(server))
	}
	return options
}
