//go:build linux

package netstack

import (
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"

	"paddock/internal/backendkit/container"
	"paddock/internal/gateway/proxy"
)

const (
	dialTimeout = 30 * time.Second
	udpIdle     = time.Minute
	dnsIdle     = 5 * time.Second
	// dnsAnswered is short, or a burst of lookups would use up the network's flows.
	dnsAnswered = 100 * time.Millisecond
)

// sendReset is the argument with which ForwarderRequest.Complete refuses a connection.
const sendReset = true

// destination returns what to dial for a flow. From this process, loopback is
// the host's own and link-local holds a cloud's metadata, so those are refused.
// So is the range where samples on this machine's Docker engine are.
func (g *gateway) destination(id stack.TransportEndpointID) (to netip.AddrPort, ok bool) {
	address := netip.AddrFrom4(id.LocalAddress.As4())
	if address == g.address && id.LocalPort == 53 {
		return netip.AddrPortFrom(resolver(), 53), true
	}
	inside := g.subnet.Contains(address) || container.DefaultPool.Contains(address)
	ok = address.IsGlobalUnicast() && address.As4()[0] != 0 && !inside
	return netip.AddrPortFrom(address, id.LocalPort), ok
}

// resolver is the host's first DNS server.
func resolver() netip.Addr {
	text, _ := os.ReadFile("/etc/resolv.conf")
	for line := range strings.Lines(string(text)) {
		if f := strings.Fields(line); len(f) > 1 && f[0] == "nameserver" {
			if address, err := netip.ParseAddr(f[1]); err == nil {
				return address
			}
		}
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

// open dials for a flow. It returns nil if the flow is refused, and otherwise
// a connection and the function that ends it.
func (g *gateway) open(network string, id stack.TransportEndpointID) (conn net.Conn, done func()) {
	to, ok := g.destination(id)
	if !ok {
		return nil, nil
	}
	select {
	case g.slots <- struct{}{}:
	default:
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(g.life, dialTimeout)
	defer cancel()
	conn, err := g.dial(ctx, network, to.String())
	if err != nil {
		<-g.slots
		return nil, nil
	}
	stop := context.AfterFunc(g.life, func() { conn.Close() })
	return conn, func() {
		stop()
		conn.Close()
		<-g.slots
	}
}

// relayTCP dials before it accepts, so that a closed port looks closed.
func (g *gateway) relayTCP(request *tcp.ForwarderRequest) {
	outside, done := g.open("tcp", request.ID())
	if outside == nil {
		request.Complete(sendReset)
		return
	}
	defer done()
	inside, abort := accept(request)
	if inside == nil {
		return
	}
	defer inside.closeAndDrain(g.life)
	pump := func(to, from net.Conn) {
		_, err := io.Copy(to, from)
		if half, ok := to.(interface{ CloseWrite() error }); ok && err == nil {
			_ = half.CloseWrite()
			return
		}
		// The box gets a reset, so that a broken transfer does not look finished.
		abort()
		outside.Close()
	}
	var both sync.WaitGroup
	both.Go(func() { pump(outside, inside) })
	pump(inside, outside)
	both.Wait()
}

// proxyTCP leaves the decision, and the connection, to the box's egress.
func (g *gateway) proxyTCP(request *tcp.ForwarderRequest) {
	id := request.ID()
	flow := g.egress.OpenTCP(netip.AddrPortFrom(netip.AddrFrom4(id.LocalAddress.As4()), id.LocalPort))
	if flow == nil {
		request.Complete(sendReset)
		return
	}
	defer flow.Close()
	if !flow.Dial() {
		request.Complete(sendReset)
		return
	}
	if inside, abort := accept(request); inside != nil {
		flow.Relay(inside, abort)
		inside.closeAndDrain(g.life)
	}
}

// accept returns nil if the box does not finish its handshake.
func accept(request *tcp.ForwarderRequest) (conn *boxConn, abort func()) {
	var queue waiter.Queue
	endpoint, err := request.CreateEndpoint(&queue)
	if err != nil {
		request.Complete(sendReset)
		return nil, nil
	}
	request.Complete(!sendReset)
	// Without keepalives, a connection that the box has forgotten would keep its slot for good.
	_ = endpoint.SetSockOpt(new(tcpip.KeepaliveIdleOption(time.Minute)))
	endpoint.SocketOptions().SetKeepAlive(true)
	return &boxConn{gonet.NewTCPConn(&queue, endpoint), endpoint}, endpoint.Abort
}

func (g *gateway) relayUDP(request *udp.ForwarderRequest) (handled bool) {
	outside, done := g.open("udp", request.ID())
	if outside == nil {
		return false
	}
	var queue waiter.Queue
	endpoint, err := request.CreateEndpoint(&queue)
	if err != nil {
		done()
		return false
	}
	inside := gonet.NewUDPConn(&queue, endpoint)
	isDNS := request.ID().LocalPort == 53
	end := sync.OnceFunc(func() {
		inside.Close()
		done()
	})
	timer := time.AfterFunc(udpIdle, end)
	var unanswered atomic.Int64
	// count is what each datagram adds to the number of unanswered queries.
	pump := func(to, from net.Conn, count int64) {
		defer end()
		datagram := make([]byte, proxy.MTU)
		for {
			n, err := from.Read(datagram)
			if err != nil {
				timer.Stop()
				return
			}
			switch {
			case !isDNS:
				timer.Reset(udpIdle)
			case unanswered.Add(count) > 0:
				timer.Reset(dnsIdle)
			default:
				timer.Reset(dnsAnswered)
			}
			_, _ = to.Write(datagram[:n])
		}
	}
	g.workers.Go(func() { pump(outside, inside, 1) })
	g.workers.Go(func() { pump(inside, outside, -1) })
	return true
}
