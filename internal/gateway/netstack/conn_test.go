//go:build linux

package netstack

import (
	"context"
	"io"
	"testing"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/link/loopback"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
)

// connectedPair returns both ends of a connection in a stack of its own. The box's end buffers only 4 KiB.
func connectedPair(t *testing.T) (gateway *boxConn, box *gonet.TCPConn) {
	s := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol},
	})
	t.Cleanup(s.Close)
	must := func(err tcpip.Error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	address := tcpip.AddrFrom4(gatewayAddress.As4()).WithPrefix()
	must(s.SetTransportProtocolOption(tcp.ProtocolNumber, &tcpip.TCPReceiveBufferSizeRangeOption{Min: 4096, Default: 4096, Max: 4096}))
	must(s.CreateNIC(1, loopback.New()))
	local := tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: address}
	must(s.AddProtocolAddress(1, local, stack.AddressProperties{}))
	s.AddRoute(tcpip.Route{Destination: address.Subnet(), NIC: 1})

	accepted := make(chan *boxConn, 1)
	forwarder := tcp.NewForwarder(s, 4096, 1, func(request *tcp.ForwarderRequest) {
		conn, _ := accept(request)
		accepted <- conn
	})
	s.SetTransportProtocolHandler(tcp.ProtocolNumber, forwarder.HandlePacket)
	box, err := gonet.DialTCP(s, tcpip.FullAddress{Addr: address.Address, Port: 80}, ipv4.ProtocolNumber)
	if err != nil {
		t.Fatal(err)
	}
	return <-accepted, box
}

func TestAClosedConnectionDrainsOnlyWhenTheBoxReads(t *testing.T) {
	gateway, box := connectedPair(t)
	const size = 64 << 10
	if _, err := gateway.Write(make([]byte, size)); err != nil {
		t.Fatal(err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	gateway.closeAndDrain(ended)
	if !gateway.isSending() {
		t.Fatal("the connection counts as drained, though the box has read nothing")
	}

	if received, err := io.ReadAll(box); err != nil || len(received) != size {
		t.Fatalf("the box read %d bytes: %v", len(received), err)
	}
	gateway.closeAndDrain(t.Context())
	if gateway.isSending() {
		t.Error("the connection has not drained")
	}
}
