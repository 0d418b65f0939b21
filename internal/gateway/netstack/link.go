//go:build linux

package netstack

import (
	"encoding/binary"
	"math"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
)

// A message on a port is a virtio-net header and an Ethernet frame. As on a veth pair, a frame holds up to 64 KiB
// of TCP whatever the MTU is, with no checksum, since the cost of a frame hardly depends on its size.
// The header gives the size of the segments that the frame stands for. This process never reads a box's.
const (
	offloadSize = 10
	maxMessage  = offloadSize + headerSize + math.MaxUint16
)

// noOffload is the header of an ordinary frame.
var noOffload = make([]byte, offloadSize)

// offloadHeader returns the header for a packet of the gateway's stack.
func offloadHeader(packet *stack.PacketBuffer) (h [offloadSize]byte) {
	const gsoType, gsoSize = 1, 4 // offsets in struct virtio_net_hdr
	if gso := packet.GSOOptions; gso.Type == stack.GSOTCPv4 && packet.Data().Size() > int(gso.MSS) {
		h[gsoType] = unix.VIRTIO_NET_HDR_GSO_TCPV4
		binary.LittleEndian.PutUint16(h[gsoSize:], gso.MSS)
	}
	return h
}

// A switchLink is the NIC of a gateway on a Switch. It has no queue, since a switch never blocks.
type switchLink struct {
	*channel.Endpoint
	gateway *gateway
	network *Switch
}

// tuneForSwitch suits a stack's TCP to a switchLink.
func tuneForSwitch(s *stack.Stack) tcpip.Error {
	// RACK takes a box that waits for a core for a lossy link, and shrinks the window until frames are small.
	if err := s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPRecovery(0))); err != nil {
		return err
	}
	const size = 256 << 10 // room for one largeRead while another is on its way
	return s.SetTransportProtocolOption(tcp.ProtocolNumber, &tcpip.TCPSendBufferSizeRangeOption{Min: 4 << 10, Default: size, Max: size})
}

// SupportedGSO implements stack.GSOEndpoint.
func (switchLink) SupportedGSO() stack.SupportedGSO { return stack.HostGSOSupported }

// GSOMaxSize implements stack.GSOEndpoint.
func (switchLink) GSOMaxSize() uint32 { return math.MaxUint16 }

// WritePackets implements stack.LinkEndpoint.
func (l switchLink) WritePackets(packets stack.PacketBufferList) (int, tcpip.Error) {
	for _, packet := range packets.AsSlice() {
		to := MAC(netip.AddrFrom4(packet.Network().DestinationAddress().As4()))
		offload := offloadHeader(packet)
		headers := slices.Concat(offload[:], to, l.gateway.mac, []byte(typeIPv4))
		l.network.send(nil, to, append([][]byte{headers}, packet.AsSlices()...))
	}
	return packets.Len(), nil
}
