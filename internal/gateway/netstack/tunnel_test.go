//go:build linux

package netstack

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"

	"gvisor.dev/gvisor/pkg/tcpip/header"

	"paddock/backend"
	"paddock/internal/gateway/proxy"
	"paddock/internal/guest/podlink"
)

// A recordedLink is a pod's connection that has said all that it will.
type recordedLink struct {
	net.Conn
	in   io.Reader
	take func(packet []byte)
}

func (l recordedLink) Read(p []byte) (int, error) { return l.in.Read(p) }

func (l recordedLink) Write(p []byte) (int, error) {
	l.take(p)
	return len(p), nil
}

// FuzzTunnel feeds an exit that has no rules, so no packet leaves. Nothing may be
// allowed, and what comes back must be whole packets for the pod.
func FuzzTunnel(f *testing.F) {
	pod, outside := netip.AddrFrom4(podlink.Address), netip.MustParseAddr("203.0.113.10")
	syn := header.TCP(make([]byte, header.TCPMinimumSize))
	syn.Encode(&header.TCPFields{SrcPort: 4000, DstPort: 80, DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagSyn})
	opening := proxy.IPv4(pod, outside, header.TCPProtocolNumber, syn)
	syn = opening.Payload()
	syn.SetChecksum(^syn.CalculateChecksum(header.PseudoHeaderChecksum(header.TCPProtocolNumber, opening.SourceAddress(), opening.DestinationAddress(), uint16(len(syn)))))
	f.Add(slices.Concat([]byte(opening), proxy.UDPPacket(netip.AddrPortFrom(pod, 4000), netip.AddrPortFrom(outside, 443), nil)))
	f.Add(slices.Concat([]byte(proxy.IPv4(pod, outside, header.ICMPv4ProtocolNumber, []byte{8})), []byte(proxy.IPv4(outside, pod, header.ICMPv4ProtocolNumber, []byte{8}))))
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
		tunnel, err := NewTunnel(gateway.Exit("box"))
		if err != nil {
			t.Fatal(err)
		}
		tunnel.Serve(recordedLink{in: bytes.NewReader(sent), take: func(packet []byte) {
			if ip := header.IPv4(packet); !ip.IsValid(len(ip)) || int(ip.TotalLength()) != len(ip) || ip.DestinationAddress().As4() != podlink.Address {
				wrong.Store("the pod was sent a packet that is not whole, or not its own")
			}
		}})
		gateway.Close()
		if tunnel.gateway.close(); wrong.Load() != nil {
			t.Error(wrong.Load())
		}
	})
}
