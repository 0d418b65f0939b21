//go:build linux

// Package tunnel is how packets reach a gateway in a pod. Each box's pod sends
// them over one TCP connection, in the format of package podlink, and a token says
// which box a connection comes from.
package tunnel

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/netip"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"

	"paddock/internal/gateway/control"
	"paddock/internal/gateway/netstack"
	"paddock/internal/gateway/proxy"
	"paddock/internal/guest/podlink"
)

// ControlSocket is an abstract socket in the network namespace of the gateway's pod, where there is no agent.
const ControlSocket = "@paddock-gateway"

const (
	maxConnections = 256
	tokenTimeout   = 10 * time.Second
)

// A Driver accepts tunnels on control.Port, for as long as this process lasts.
type Driver struct{}

var _ control.Driver = Driver{}

// Attach implements control.Driver.
func (Driver) Attach(gateway *proxy.Gateway, setup *control.Setup) (detach func() error, err error) {
	tunnels := map[string]*tunnel{}
	for token, box := range setup.Tokens {
		tunnels[token], err = newTunnel(gateway.Egress(box))
		if err != nil {
			return nil, err
		}
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", ":"+strconv.Itoa(control.Port))
	if err != nil {
		return nil, err
	}
	go accept(netutil.LimitListener(listener, maxConnections), tunnels)
	return nil, nil
}

func accept(listener net.Listener, tunnels map[string]*tunnel) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // the process is out of descriptors
			continue
		}
		go func() {
			defer conn.Close()
			if t := authenticate(conn, tunnels); t != nil {
				t.serve(conn)
			}
		}()
	}
}

// authenticate reads a connection's token and acknowledges it. It returns nil if the token is not a key of tunnels.
func authenticate(conn net.Conn, tunnels map[string]*tunnel) *tunnel {
	_ = conn.SetDeadline(time.Now().Add(tokenTimeout))
	token := make([]byte, control.TokenSize)
	if _, err := io.ReadFull(conn, token); err != nil {
		return nil
	}
	t := tunnels[string(token)]
	if t == nil {
		return nil
	}
	if _, err := conn.Write([]byte{'+'}); err != nil {
		return nil
	}
	if conn.SetDeadline(time.Time{}) != nil {
		return nil
	}
	return t
}

// A tunnel carries one box's packets. It outlasts its connections, so the box's own survive a reconnection.
type tunnel struct {
	router *netstack.Router
	conn   atomic.Pointer[net.Conn]
}

// newTunnel returns a tunnel that has no connection yet.
func newTunnel(egress *proxy.Egress) (t *tunnel, err error) {
	t = new(tunnel)
	t.router, err = netstack.NewRouter(egress, netstack.RouterOptions{Box: netip.AddrFrom4(podlink.Address), Send: t.send})
	return t, err
}

func (t *tunnel) send(packet []byte) {
	if conn := t.conn.Load(); conn != nil {
		_, _ = (*conn).Write(packet)
	}
}

// serve carries packets until conn fails, or another takes its place.
func (t *tunnel) serve(conn net.Conn) {
	if old := t.conn.Swap(&conn); old != nil {
		(*old).Close()
	}
	_ = podlink.ReadPackets(bufio.NewReaderSize(conn, 1<<16), t.router.Route)
}
