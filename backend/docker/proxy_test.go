package docker

import (
	"bytes"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// A engineProxy stands before the lab's engine, and makes it a remote one.
type engineProxy struct {
	host string
	// before sees what a client sends, and may hold it up or refuse it.
	before atomic.Pointer[func(request []byte) (pass bool)]

	mu    sync.Mutex
	conns []net.Conn
}

func newEngineProxy(t *testing.T, wrap func(net.Listener) net.Listener) *engineProxy {
	inLab(t)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p, socket := &engineProxy{host: "tcp://" + l.Addr().String()}, strings.TrimPrefix(os.Getenv("DOCKER_HOST"), "unix://")
	if wrap != nil {
		l = wrap(l)
	}
	t.Cleanup(func() {
		l.Close()
		p.cut()
	})
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go p.serve(conn, socket)
		}
	}()
	return p
}

func (p *engineProxy) serve(conn net.Conn, socket string) {
	defer conn.Close()
	engine, err := net.Dial("unix", socket)
	if err != nil {
		return
	}
	defer engine.Close()
	p.mu.Lock()
	p.conns = append(p.conns, conn)
	p.mu.Unlock()
	go func() {
		_, _ = io.Copy(conn, engine)
		conn.Close()
	}()
	for buf := make([]byte, 64<<10); ; {
		n, err := conn.Read(buf)
		if before := p.before.Load(); err != nil || before != nil && !(*before)(buf[:n]) {
			return
		}
		_, _ = engine.Write(buf[:n])
	}
}

// on calls do for each request that holds text.
func (p *engineProxy) on(text string, do func() (pass bool)) {
	p.before.Store(new(func(request []byte) bool { return !bytes.Contains(request, []byte(text)) || do() }))
}

func (p *engineProxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conn := range p.conns {
		conn.Close()
	}
}
