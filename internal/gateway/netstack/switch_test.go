//go:build linux

package netstack

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"testing"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"paddock/backend"
	"paddock/internal/gateway/proxy"
)

var (
	subnet         = netip.MustParsePrefix("10.213.0.0/29")
	gatewayAddress = netip.MustParseAddr("10.213.0.1")
)

// datagram is a message to the gateway from the box at 10.213.0.2.
func datagram(to netip.AddrPort, size int) []byte {
	from := gatewayAddress.Next()
	ip := header.IPv4(make([]byte, header.IPv4MinimumSize+header.UDPMinimumSize+size))
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(ip)), TTL: 64, Protocol: uint8(header.UDPProtocolNumber),
		SrcAddr: tcpip.AddrFrom4(from.As4()), DstAddr: tcpip.AddrFrom4(to.Addr().As4()),
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	header.UDP(ip.Payload()).Encode(&header.UDPFields{SrcPort: 4000, DstPort: to.Port(), Length: ip.PayloadLength()})
	return slices.Concat(noOffload, MAC(gatewayAddress), MAC(from), []byte(typeIPv4), []byte(ip))
}

// recording returns a network that only notes what it would dial. No packet leaves.
func recording(t testing.TB, dialled *[]string) *Switch {
	s, err := NewOpenSwitch(subnet, gatewayAddress, func(_ context.Context, network, address string) (net.Conn, error) {
		if network == "udp" {
			*dialled = append(*dialled, address)
		}
		return nil, errors.New("only recorded")
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func TestGatewayKeepsBoxesOffTheHostsOwnAddresses(t *testing.T) {
	var dialled []string
	s := recording(t, &dialled)
	for _, to := range []string{
		"127.0.0.1:80", "0.0.0.0:80", "0.1.2.3:80", "169.254.169.254:80", "224.0.0.1:80", "255.255.255.255:80",
		"10.213.0.1:80", "10.213.9.5:80",
		"203.0.113.10:80", "10.213.0.1:53",
	} {
		s.forward(new(port), datagram(netip.MustParseAddrPort(to), 0))
	}
	if want := []string{"203.0.113.10:80", netip.AddrPortFrom(resolver(), 53).String()}; !slices.Equal(dialled, want) {
		t.Errorf("dialled %v, want %v", dialled, want)
	}
}

func TestOnlyTCPMayComeInLargeFrames(t *testing.T) {
	var dialled []string
	s := recording(t, &dialled)
	const largest = proxy.MTU - header.IPv4MinimumSize - header.UDPMinimumSize
	s.forward(new(port), datagram(netip.MustParseAddrPort("203.0.113.10:1"), largest))
	s.forward(new(port), datagram(netip.MustParseAddrPort("203.0.113.10:2"), largest+1))
	if want := []string{"203.0.113.10:1"}; !slices.Equal(dialled, want) {
		t.Errorf("dialled %v, want %v", dialled, want)
	}
}

func TestAnEgressNetworkServesOnlyItsOwnBox(t *testing.T) {
	for box, want := range map[netip.Addr]int{gatewayAddress.Next(): 1, gatewayAddress.Next().Next(): 0} {
		asked := 0
		gateway, err := proxy.New(proxy.Config{Boxes: []string{"box"}}, func(backend.Event) { asked++ })
		if err != nil {
			t.Fatal(err)
		}
		s, err := NewGatedSwitch(gatewayAddress, box, gateway.Egress("box"))
		if err != nil {
			t.Fatal(err)
		}
		s.forward(new(port), datagram(netip.MustParseAddrPort("203.0.113.10:80"), 0)) // refused: there are no rules
		s.Close()
		if asked != want {
			t.Errorf("the egress of %s was asked %d times", box, asked)
		}
	}
}

// Frames are a box's own bytes, and are parsed in the process that owns every sandbox.
func FuzzFrame(f *testing.F) {
	f.Add(datagram(netip.MustParseAddrPort("203.0.113.10:80"), 0)[offloadSize+12:])
	f.Add([]byte(typeARP + arpRequest + "000000\x0a\xd5\x00\x02000000\x0a\xd5\x00\x01"))
	var dialled []string
	s := recording(f, &dialled)
	f.Fuzz(func(t *testing.T, rest []byte) {
		dialled = nil
		s.forward(new(port), slices.Concat(noOffload, MAC(gatewayAddress), make([]byte, 6), rest))
		for _, address := range dialled {
			if to := netip.MustParseAddrPort(address); !to.Addr().IsGlobalUnicast() && to.Addr() != resolver() {
				t.Errorf("dialled %s", to)
			}
		}
	})
}
