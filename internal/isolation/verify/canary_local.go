package verify

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"
)

const (
	maxCanaryMessage     = 256
	maxCanaryConnections = 256
)

// A localCanary is a canary that listens in this process.
type localCanary struct {
	*canary
	secret string
}

// startLocalCanary starts a canary in this process, which lasts as long as ctx.
func startLocalCanary(ctx context.Context, running *sync.WaitGroup, secret string) (*canary, error) {
	addresses, err := localAddresses()
	if err != nil {
		return nil, err
	}
	tcp, udp, err := listenOnOnePort(ctx)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() {
		tcp.Close()
		udp.Close()
	})
	c := localCanary{canary: newCanary(), secret: secret}
	c.addresses = addresses
	c.port = uint16(tcp.Addr().(*net.TCPAddr).Port)
	running.Go(func() { c.serveUDP(udp) })
	running.Go(func() { c.serveTCP(ctx, running, tcp) })
	return c.canary, nil
}

// listenOnOnePort finds a port that is free for both TCP and UDP.
func listenOnOnePort(ctx context.Context) (net.Listener, net.PacketConn, error) {
	const maxAttempts = 10
	var config net.ListenConfig
	for attempt := 1; ; attempt++ {
		tcp, err := config.Listen(ctx, "tcp", ":0")
		if err != nil {
			return nil, nil, err
		}
		udp, err := config.ListenPacket(ctx, "udp", fmt.Sprint(":", tcp.Addr().(*net.TCPAddr).Port))
		if err == nil {
			return tcp, udp, nil
		}
		tcp.Close()
		if attempt == maxAttempts {
			return nil, nil, err
		}
	}
}

// accept records a message if it belongs to this verification, and reports whether it did.
func (c localCanary) accept(protocol string, message []byte) bool {
	if !strings.HasPrefix(string(message), c.secret) {
		return false
	}
	c.record(protocol, string(message))
	return true
}

func (c localCanary) serveUDP(conn net.PacketConn) {
	message := make([]byte, maxCanaryMessage)
	for {
		n, from, err := conn.ReadFrom(message)
		if err != nil {
			return
		}
		if c.accept("udp", message[:n]) {
			_, _ = conn.WriteTo(message[:n], from)
		}
	}
}

func (c localCanary) serveTCP(ctx context.Context, running *sync.WaitGroup, listener net.Listener) {
	slots := make(chan struct{}, maxCanaryConnections)
	for {
		slots <- struct{}{}
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		running.Go(func() {
			c.serveConnection(ctx, conn)
			<-slots
		})
	}
}

func (c localCanary) serveConnection(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	message := make([]byte, maxCanaryMessage)
	n, _ := conn.Read(message)
	if c.accept("tcp", message[:n]) {
		_, _ = conn.Write(message[:n])
	}
}

func localAddresses() ([]address, error) {
	devices, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var o output
	for _, device := range devices {
		addresses, _ := device.Addrs() // the interface may have been removed
		for _, a := range addresses {
			o.add("address", []string{a.String(), device.Name})
		}
	}
	return o.addresses(), nil
}
