// Package portforward accepts connections for a port in a box.
package portforward

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

// maxConnections bounds those in progress, since each is a process in the box.
const maxConnections = 128

// Serve calls join for each connection until ctx ends, then closes them and l.
func Serve(ctx context.Context, l net.Listener, join func(net.Conn)) {
	var joined sync.WaitGroup
	defer joined.Wait()
	context.AfterFunc(ctx, func() { l.Close() })
	slots := make(chan struct{}, maxConnections)
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond)
			continue
		}
		slots <- struct{}{}
		joined.Go(func() {
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			join(conn)
			conn.Close()
			<-slots
		})
	}
}
