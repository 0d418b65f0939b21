package server

import (
	"net"
	"net/http"
	"sync"
	"syscall"
)

// A connectionLimit keeps clients from taking the file descriptors that sandboxes need.
// Further connections wait in the socket's backlog.
type connectionLimit struct{ open chan struct{} }

// newConnectionLimit gives connections half of the process's descriptors.
func newConnectionLimit() connectionLimit {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	descriptors := min(limit.Cur, 1<<20)
	return connectionLimit{open: make(chan struct{}, max(descriptors/2, 8))}
}

// closeWhenCrowded ends connections after their response while the limit is near.
// Otherwise idle connections could keep the waiting ones out for ever.
func (c connectionLimit) closeWhenCrowded(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if len(c.open) > cap(c.open)*3/4 {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
}

// apply returns a listener that accepts only while there is room.
func (c connectionLimit) apply(l net.Listener) net.Listener {
	closed := make(chan struct{})
	markClosed := sync.OnceFunc(func() { close(closed) })
	return &limitedListener{Listener: l, open: c.open, closed: closed, markClosed: markClosed}
}

type limitedListener struct {
	net.Listener
	open, closed chan struct{}
	markClosed   func()
}

func (l *limitedListener) Accept() (net.Conn, error) {
	select {
	case l.open <- struct{}{}:
	case <-l.closed:
		return nil, net.ErrClosed
	}
	release := sync.OnceFunc(func() { <-l.open })
	conn, err := l.Listener.Accept()
	if err != nil {
		release()
		return nil, err
	}
	return &countedConn{conn.(*net.UnixConn), release}, nil
}

func (l *limitedListener) Close() error {
	l.markClosed()
	return l.Listener.Close()
}

// A countedConn keeps the methods of a Unix connection, since streams close one direction of it.
type countedConn struct {
	*net.UnixConn
	release func()
}

// net/http looks for this method, to let a client read an error before the connection closes.
var _ interface{ CloseWrite() error } = (*countedConn)(nil)

func (c *countedConn) Close() error {
	defer c.release()
	return c.UnixConn.Close()
}
