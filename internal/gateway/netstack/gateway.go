//go:build linux

package netstack

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"paddock/internal/gateway/proxy"
)

// A Dial makes a connection on a box's behalf.
type Dial func(ctx context.Context, network, address string) (net.Conn, error)

// A gateway ends a box's TCP and UDP in a network stack of its own, and makes
// the same connections from this process. That needs no rights on the host.
type gateway struct {
	network *Switch
	subnet  netip.Prefix
	address netip.Addr
	mac     net.HardwareAddr
	dial    Dial        // on an open network
	exit    *proxy.Exit // on a gated one
	box     netip.Addr  // if it is set, the only source that is served
	// unsummed says that the box's NIC leaves checksums to hardware that is not there.
	unsummed bool
	deliver  func(frame []byte) // to a box
	stack    *stack.Stack
	link     *channel.Endpoint

	life    context.Context
	end     context.CancelFunc
	slots   chan struct{}
	workers sync.WaitGroup
}

// maxFlows bounds the connections of one network.
const maxFlows = proxy.MaxFlows

// NewOpenSwitch returns a network with a gateway at address, which also answers DNS.
func NewOpenSwitch(subnet netip.Prefix, address netip.Addr, dial Dial) (*Switch, error) {
	g := &gateway{subnet: subnet, address: address, dial: dial, slots: make(chan struct{}, maxFlows)}
	return g.start(g.relayTCP)
}

// NewGatedSwitch returns a network whose only way out is exit, at address. It
// serves the box's own address, and not what the box routes for a neighbour.
func NewGatedSwitch(address, box netip.Addr, exit *proxy.Exit) (*Switch, error) {
	g := &gateway{address: address, box: box, exit: exit}
	return g.start(g.gateTCP)
}

func (g *gateway) start(connect func(*tcp.ForwarderRequest)) (*Switch, error) {
	g.network, g.mac, g.link = NewSwitch(), MAC(g.address), channel.New(256, MTU, "")
	if g.unsummed {
		g.link.LinkEPCapabilities |= stack.CapabilityRXChecksumOffload
	}
	g.stack = stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
	})
	if g.network.gateway = g; g.deliver == nil {
		g.deliver = func(frame []byte) { g.network.forward(nil, frame) }
	}
	g.life, g.end = context.WithCancel(context.Background())
	// Small buffers, since they are this process's memory and the box decides how many there are.
	receive := tcpip.TCPReceiveBufferSizeRangeOption{Min: 4 << 10, Default: 128 << 10, Max: 128 << 10}
	send := tcpip.TCPSendBufferSizeRangeOption(receive)
	const nic = 1
	for _, err := range []tcpip.Error{
		g.stack.SetTransportProtocolOption(tcp.ProtocolNumber, &receive), g.stack.SetTransportProtocolOption(tcp.ProtocolNumber, &send),
		g.stack.CreateNIC(nic, g.link), g.stack.SetPromiscuousMode(nic, true), g.stack.SetSpoofing(nic, true),
	} {
		if err != nil {
			g.close()
			return nil, errors.New(err.String())
		}
	}
	g.stack.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: nic}})
	g.stack.SetTransportProtocolHandler(tcp.ProtocolNumber, tcp.NewForwarder(g.stack, 0, 2*maxFlows, connect).HandlePacket)
	g.stack.SetTransportProtocolHandler(udp.ProtocolNumber, udp.NewForwarder(g.stack, g.relayUDP).HandlePacket)
	g.workers.Go(g.answer)
	return g.network, nil
}

// arpRequest starts a question about an IPv4 address on Ethernet.
const arpRequest = "\x00\x01\x08\x00\x06\x04\x00\x01"

// take reports whether a frame from a box was for the gateway.
func (g *gateway) take(frame []byte) bool {
	kind, payload := string(frame[12:headerSize]), frame[headerSize:]
	if kind == typeARP && len(payload) >= 28 && string(payload[:8]) == arpRequest && bytes.Equal(payload[24:28], g.address.AsSlice()) {
		g.deliver(slices.Concat(frame[6:12], g.mac, []byte(typeARP+arpRequest[:7]+"\x02"), g.mac, payload[24:28], payload[8:18]))
		return true
	}
	if !bytes.Equal(frame[:6], g.mac) {
		return false
	}
	if kind == typeIPv4 {
		g.route(payload)
	}
	return true
}

// route takes a packet from a box.
func (g *gateway) route(payload []byte) {
	switch ip := header.IPv4(payload); {
	case !ip.IsValid(len(ip)):
	case g.box.IsValid() && ip.SourceAddress().As4() != g.box.As4():
	case g.exit != nil && ip.TransportProtocol() != tcp.ProtocolNumber:
		g.exit.Packet(ip, g.send)
	// Nothing else: the stack would answer a ping for any address itself.
	case ip.TransportProtocol() == tcp.ProtocolNumber, ip.TransportProtocol() == udp.ProtocolNumber:
		packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(payload)})
		g.link.InjectInbound(ipv4.ProtocolNumber, packet)
		packet.DecRef()
	}
}

// answer sends the stack's packets to the boxes.
func (g *gateway) answer() {
	var frame []byte
	for {
		packet := g.link.ReadContext(g.life)
		if packet == nil {
			return
		}
		to := netip.AddrFrom4(packet.Network().DestinationAddress().As4())
		frame = append(append(append(frame[:0], MAC(to)...), g.mac...), typeIPv4...)
		for _, part := range packet.AsSlices() {
			frame = append(frame, part...)
		}
		packet.DecRef()
		g.deliver(frame)
	}
}

// send passes a packet to the box that it is addressed to.
func (g *gateway) send(packet []byte) {
	to := netip.AddrFrom4(header.IPv4(packet).DestinationAddress().As4())
	g.deliver(slices.Concat(MAC(to), g.mac, []byte(typeIPv4), packet))
}

func (g *gateway) close() {
	g.end()
	g.stack.Close()
	g.workers.Wait()
	g.stack.Wait()
}
