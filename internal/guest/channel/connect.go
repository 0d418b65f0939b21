package channel

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"paddock/internal/guest/wire"
)

// current returns the stream if it works, and an error if no other can.
func (g *Guest) current() (*stream, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.lost, g.stream != nil && errors.Is(g.stream.failure(), wire.ErrMalformed):
		return nil, wire.ErrGone
	case g.stream != nil && g.stream.failure() == nil:
		return g.stream, nil
	}
	return nil, nil
}

// connect returns a working stream, attaching again if the last one broke.
func (g *Guest) connect(ctx context.Context) (*stream, error) {
	if s, err := g.current(); s != nil || err != nil {
		return s, err
	}
	select {
	case g.dialing <- struct{}{}:
		defer func() { <-g.dialing }()
	case <-ctx.Done():
		return nil, g.unconnected(ctx.Err())
	}
	if s, err := g.current(); s != nil || err != nil {
		return s, err
	}
	conn, err := g.dial(ctx)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.lost || errors.Is(err, wire.ErrGone) {
		g.lost, err = true, wire.ErrGone
	}
	if err != nil {
		if conn != nil {
			conn.Close()
		}
		return nil, err
	}
	g.stream = newStream(conn)
	return g.stream, nil
}

// dial starts a relay and attaches through it. It notes which of the two steps
// hangs, for the calls whose time runs out while they wait their turn.
func (g *Guest) dial(ctx context.Context) (io.ReadWriteCloser, error) {
	var attaching atomic.Bool
	hangs := time.AfterFunc(patience/2, func() { g.mute.Store(attaching.Load()) })
	defer hangs.Stop()
	conn, err := g.runtime.Stream(ctx, g.relayArgs()...)
	if attaching.Store(err == nil); err == nil {
		stop := context.AfterFunc(ctx, func() { conn.Close() })
		err = g.key.Attach(conn)
		stop()
	}
	if ctx.Err() == nil {
		g.mute.Store(false)
	} else if attaching.Load() && !hangs.Stop() {
		g.mute.Store(true) // the relay was slow to start
	}
	if !attaching.Load() {
		return nil, g.unconnected(err)
	}
	return conn, err
}

// unconnected says on which side the trouble lies when a try has got no relay.
func (g *Guest) unconnected(err error) error {
	if g.mute.Load() {
		return errOverdue
	}
	return runtimeError{err}
}
