//go:build linux

package vmnic

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"paddock/internal/gateway/control"
	"paddock/internal/gateway/proxy"
)

var (
	ourMAC     = net.HardwareAddr{2, 0, 0, 0, 0, 1}
	boxMAC     = net.HardwareAddr{2, 0, 0, 0, 0, 2}
	router     = netip.MustParseAddr("10.213.0.1")
	boxAddress = netip.MustParsePrefix("10.213.0.2/29")
)

// answerTo gives a frame to a port whose NIC is a pipe, and returns what came out of that.
func answerTo(t *testing.T, frame []byte) []byte {
	out, nic, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	p := &port{
		Segment: control.Segment{
			Routers: []netip.Addr{router},
			Leases:  map[string]control.Lease{boxMAC.String(): {Address: boxAddress, Server: router}},
		},
		mac:    ourMAC,
		socket: nic,
		route: func(packet []byte) {
			if !header.IPv4(packet).IsValid(len(packet)) || !bytes.HasPrefix(frame, ourMAC) {
				t.Errorf("routed %x", packet)
			}
		},
		onLease: func(mac string) {
			if mac != boxMAC.String() {
				t.Errorf("noted a lease for %q", mac)
			}
		},
	}
	p.handleFrame(frame[:min(len(frame), 16<<10)]) // the frame is cut so that the answer fits in the pipe
	nic.Close()
	answer, _ := io.ReadAll(out)
	return answer
}

func dhcpFrame(message []byte) []byte {
	packet := proxy.UDPPacket(netip.MustParseAddrPort("0.0.0.0:68"), netip.MustParseAddrPort("255.255.255.255:67"), message)
	return slices.Concat([]byte(header.EthernetBroadcastAddress), boxMAC, []byte{8, 0}, packet)
}

func dhcpRequest(mac net.HardwareAddr, kind dhcpv4.MessageType, wanted netip.Addr) []byte {
	wish := dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(wanted.AsSlice()))
	request, _ := dhcpv4.New(dhcpv4.WithHwAddr(mac), dhcpv4.WithMessageType(kind), wish)
	return request.ToBytes()
}

func arpFrame(asked netip.Addr) []byte {
	start := []byte("\x08\x06\x00\x01\x08\x00\x06\x04\x00\x01")
	return slices.Concat(ourMAC, boxMAC, start, boxMAC, boxAddress.Addr().AsSlice(), make([]byte, 6), asked.AsSlice())
}

// This is the control of the fuzz targets, which a port that never answered would pass.
func TestAPortAnswersOnlyForWhatItHas(t *testing.T) {
	for name, c := range map[string]struct {
		frame    []byte
		answered bool
	}{
		"its router":      {arpFrame(router), true},
		"another address": {arpFrame(router.Next()), false},
		"its box":         {dhcpFrame(dhcpRequest(boxMAC, dhcpv4.MessageTypeDiscover, router)), true},
		"a stranger":      {dhcpFrame(dhcpRequest(ourMAC, dhcpv4.MessageTypeDiscover, router)), false},
	} {
		if answer := answerTo(t, c.frame); len(answer) > 0 != c.answered {
			t.Errorf("%s: answered %x", name, answer)
		}
	}
}

// checkAnswer allows an ARP reply for the router, or the box's own lease.
func checkAnswer(t *testing.T, answer header.Ethernet) {
	if len(answer) == 0 {
		return
	}
	payload := []byte(answer[header.EthernetMinimumSize:])
	if arp := header.ARP(payload); answer.Type() == header.ARPProtocolNumber {
		if !arp.IsValid() || arp.Op() != header.ARPReply || !bytes.Equal(arp.ProtocolAddressSender(), router.AsSlice()) {
			t.Errorf("answered %x", answer)
		}
		return
	}
	reply, err := dhcpv4.FromBytes(header.UDP(header.IPv4(payload).Payload()).Payload())
	if err != nil {
		t.Fatalf("answered %x: %v", answer, err)
	}
	givesOwnAddress := reply.YourIPAddr.Equal(boxAddress.Addr().AsSlice())
	if !bytes.Equal(reply.ClientHWAddr, boxMAC) || reply.MessageType() != dhcpv4.MessageTypeNak && !givesOwnAddress {
		t.Errorf("answered %v", reply)
	}
}

func FuzzFrame(f *testing.F) {
	f.Add(arpFrame(router))
	f.Add(dhcpFrame(nil))
	packet := proxy.IPv4(boxAddress.Addr(), router, header.TCPProtocolNumber, make([]byte, 20))
	f.Add(slices.Concat[[]byte](ourMAC, boxMAC, []byte{8, 0}, packet))
	f.Fuzz(func(t *testing.T, frame []byte) { checkAnswer(t, answerTo(t, frame)) })
}

func FuzzDHCP(f *testing.F) {
	f.Add(dhcpRequest(boxMAC, dhcpv4.MessageTypeDiscover, router))
	f.Add(dhcpRequest(boxMAC, dhcpv4.MessageTypeRequest, router))
	f.Add(dhcpRequest(boxMAC, dhcpv4.MessageTypeRequest, boxAddress.Addr()))
	f.Fuzz(func(t *testing.T, message []byte) { checkAnswer(t, answerTo(t, dhcpFrame(message))) })
}
