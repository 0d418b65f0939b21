// Package portforward accepts connections for a port in a box.
package portforward

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"paddock/internal/util/retry"
)

// maxConnections bounds the connections in progress, since each is a process in the box.
const maxConnections = 128

// Serve calls handle for each connection until ctx ends. It then closes the listener
// and the connections, and waits for the handlers to return.
func Serve(ctx context.Context, listener net.Listener, handle func(net.Conn)) {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	context.AfterFunc(ctx, func() { listener.Close() })
	slots := make(chan struct{}, maxConnections)
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// If ctx ends meanwhile, the next Accept finds the listener closed.
			_ = retry.Sleep(ctx, 100*time.Millisecond)
			continue
		}
		slots <- struct{}{}
		handlers.Go(func() {
			stop := context.AfterFunc(ctx, func() { conn.Close() })
			defer stop()
			handle(conn)
			conn.Close()
			<-slots
		})
	}
}
