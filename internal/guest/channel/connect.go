package channel

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"paddock/internal/guest/wire"
)

// workingStream returns the current stream, or nil if that has broken.
// It returns wire.ErrGone if the guest has been given up or has broken the protocol, so that no new stream can help.
func (g *Guest) workingStream() (*stream, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	failure := g.stream.failure()
	switch {
	case g.lost, errors.Is(failure, wire.ErrMalformed):
		return nil, wire.ErrGone
	case failure != nil:
		return nil, nil
	default:
		return g.stream, nil
	}
}

// connect returns a working stream, attaching again if the last one broke.
func (g *Guest) connect(ctx context.Context) (*stream, error) {
	if s, err := g.workingStream(); s != nil || err != nil {
		return s, err
	}
	select {
	case g.dialing <- struct{}{}:
		defer func() { <-g.dialing }()
	case <-ctx.Done():
		return nil, g.noRelayError(ctx.Err())
	}
	// Another call may have attached meanwhile.
	if s, err := g.workingStream(); s != nil || err != nil {
		return s, err
	}
	conn, err := g.dial(ctx)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.lost || errors.Is(err, wire.ErrGone) {
		g.lost = true
		err = wire.ErrGone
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

// dial starts a relay and attaches through it. It may return a connection together with an error.
//
// If dial hangs, it records in g.attachHangs which of the two steps does,
// for the calls whose time runs out while they wait for their turn to dial.
func (g *Guest) dial(ctx context.Context) (io.ReadWriteCloser, error) {
	var relayStarted atomic.Bool
	hangTimer := time.AfterFunc(replyTimeout/2, func() { g.attachHangs.Store(relayStarted.Load()) })
	defer hangTimer.Stop()

	conn, err := g.runtime.Stream(ctx, g.relayArgs()...)
	if err != nil {
		if ctx.Err() == nil {
			g.attachHangs.Store(false)
		}
		return nil, g.noRelayError(err)
	}
	relayStarted.Store(true)

	stopClosing := context.AfterFunc(ctx, func() { conn.Close() })
	err = g.key.Attach(conn)
	stopClosing()
	if ctx.Err() == nil {
		g.attachHangs.Store(false)
		return conn, err
	}
	timerFired := !hangTimer.Stop()
	if timerFired {
		// The timer may have blamed the runtime for a relay that was only slow to start.
		g.attachHangs.Store(true)
	}
	return conn, err
}

// noRelayError returns the error for a try that got no relay. It blames the runtime, unless the guest is known to hang.
func (g *Guest) noRelayError(err error) error {
	if g.attachHangs.Load() {
		return errOverdue
	}
	return runtimeError{err}
}
