//go:build linux

package netstack

import (
	"bufio"
	"net"
	"net/netip"
	"sync/atomic"

	"paddock/internal/gateway/proxy"
	"paddock/internal/guest/podlink"
)

// A Tunnel is a box's way to its exit when its packets arrive over a connection.
// It lasts as long as this process.
type Tunnel struct {
	gateway *gateway
	conn    atomic.Pointer[net.Conn]
}

// NewTunnel returns a tunnel that has no connection yet.
func NewTunnel(exit *proxy.Exit) (*Tunnel, error) {
	t := &Tunnel{gateway: &gateway{address: proxy.Resolver, box: netip.AddrFrom4(podlink.Address), exit: exit}}
	t.gateway.deliver = func(frame []byte) {
		if conn := t.conn.Load(); conn != nil {
			_, _ = (*conn).Write(frame[headerSize:])
		}
	}
	_, err := t.gateway.start(t.gateway.gateTCP)
	return t, err
}

// Serve carries packets until conn fails, or another takes its place.
func (t *Tunnel) Serve(conn net.Conn) {
	if old := t.conn.Swap(&conn); old != nil {
		(*old).Close()
	}
	_ = podlink.ReadPackets(bufio.NewReaderSize(conn, 1<<16), t.gateway.route)
}

// NewRouter is a box's way to its exit when it has a real NIC, on a network to
// itself. route takes its IPv4 packets, and send passes it ours. It lasts as
// long as this process.
func NewRouter(exit *proxy.Exit, send func(packet []byte)) (route func(packet []byte), err error) {
	g := &gateway{address: proxy.Resolver, exit: exit, unsummed: true, deliver: func(frame []byte) { send(frame[headerSize:]) }}
	_, err = g.start(g.gateTCP)
	return g.route, err
}
