//go:build linux

package tunnel

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/header"

	"paddock/backend"
	"paddock/internal/gateway/control"
	"paddock/internal/gateway/proxy"
	"paddock/internal/guest/podlink"
)

// A recordedLink is a pod's connection that has said all that it will.
type recordedLink struct {
	net.Conn
	in     io.Reader
	handle func(packet []byte)
}

func (l recordedLink) Read(p []byte) (int, error) { return l.in.Read(p) }

func (recordedLink) SetDeadline(time.Time) error { return nil }

func (l recordedLink) Write(p []byte) (int, error) {
	l.handle(p)
	return len(p), nil
}

func synPacket(from, to netip.Addr) []byte {
	syn := header.TCP(make([]byte, header.TCPMinimumSize))
	syn.Encode(&header.TCPFields{SrcPort: 4000, DstPort: 80, DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagSyn})
	ip := proxy.IPv4(from, to, header.TCPProtocolNumber, syn)
	syn = ip.Payload()
	pseudo := header.PseudoHeaderChecksum(header.TCPProtocolNumber, ip.SourceAddress(), ip.DestinationAddress(), uint16(len(syn)))
	syn.SetChecksum(^syn.CalculateChecksum(pseudo))
	return ip
}

func pingPacket(from, to netip.Addr) []byte {
	return proxy.IPv4(from, to, header.ICMPv4ProtocolNumber, []byte{8})
}

func TestOnlyAKnownTokenOpensATunnel(t *testing.T) {
	token := strings.Repeat("A", control.TokenSize)
	known := new(tunnel)
	for sent, want := range map[string]*tunnel{token: known, token[1:] + "B": nil, token[1:]: nil, "": nil} {
		var answer []byte
		conn := recordedLink{in: strings.NewReader(sent), handle: func(p []byte) { answer = append(answer, p...) }}
		got := authenticate(conn, map[string]*tunnel{token: known})
		if got != want || (len(answer) == 1) != (want != nil) {
			t.Errorf("the token %q: got the tunnel %v and the answer %q", sent, got, answer)
		}
	}
}

// FuzzTunnel feeds an egress that has no rules, so no packet leaves. Nothing may be
// allowed, and what comes back must be whole packets for the pod.
func FuzzTunnel(f *testing.F) {
	pod := netip.AddrFrom4(podlink.Address)
	outside := netip.MustParseAddr("203.0.113.10")
	datagram := proxy.UDPPacket(netip.AddrPortFrom(pod, 4000), netip.AddrPortFrom(outside, 443), nil)
	f.Add(slices.Concat(synPacket(pod, outside), datagram))
	f.Add(slices.Concat(pingPacket(pod, outside), pingPacket(outside, pod)))
	f.Fuzz(func(t *testing.T, sent []byte) {
		var wrong atomic.Value
		gateway, err := proxy.New(proxy.Config{Boxes: []string{"box"}}, func(e backend.Event) {
			if e.Verdict == backend.Allowed || e.Verdict == backend.Failed {
				wrong.Store("something was allowed without a rule")
			}
		})
		if err != nil {
			t.Fatal(err)
		}
		tunnel, err := newTunnel(gateway.Egress("box"))
		if err != nil {
			t.Fatal(err)
		}
		tunnel.serve(recordedLink{in: bytes.NewReader(sent), handle: func(packet []byte) {
			ip := header.IPv4(packet)
			if !ip.IsValid(len(ip)) || int(ip.TotalLength()) != len(ip) || ip.DestinationAddress().As4() != podlink.Address {
				wrong.Store("the pod was sent a packet that is not whole, or not its own")
			}
		}})
		gateway.Close()
		tunnel.router.Close()
		if wrong.Load() != nil {
			t.Error(wrong.Load())
		}
	})
}
