// Package channel is the host's end of the conversation with one guest.
//
// It retries a request until it is answered, across dropped streams and lost
// replies. When it gives up it says on which side the trouble lies: ErrLost if
// the runtime works and the guest does not, and any other error if the runtime
// could not be reached.
package channel

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"paddock/internal/guest/passwd"
	"paddock/internal/guest/wire"
)

// ErrLost means that the guest was killed, stays silent or breaks the protocol.
var ErrLost = errors.New("the guest in the box stopped answering")

// ErrAbsent is ErrLost for a request that the guest cannot have seen.
var ErrAbsent = fmt.Errorf("%w before this request", ErrLost)

// A Guest is one guest process. It is safe for concurrent use.
type Guest struct {
	// User is who the guest runs as.
	User passwd.User
	// Tasks and InitTasks are the thread counts in the guest's first reply.
	Tasks, InitTasks uint32

	runtime Runtime
	key     wire.Key
	pid     uint32
	ids     atomic.Uint64 // the latest id of a command or file
	tags    atomic.Uint64 // the latest tag of a frame

	// dialing is a lock that is held while a new stream is made.
	dialing chan struct{}
	// attachHangs says that it is the guest, and not the runtime, that holds the new stream up.
	attachHangs atomic.Bool

	mu       sync.Mutex
	stream   *stream // nil if the runtime has only exchanges
	lost     bool
	releases []uint64 // ids to release with the next request
}

// Start launches a guest and waits for its first answer.
func Start(ctx context.Context, runtime Runtime) (*Guest, error) {
	var g *Guest
	// A key is given only once, so each try launches a new guest.
	err := runtime.retry(ctx, 0, func(ctx context.Context, due time.Time) error {
		g = &Guest{runtime: runtime, key: wire.NewKey(), dialing: make(chan struct{}, 1)}
		if runtime.polled() {
			return g.launchDaemon(ctx)
		}
		return g.launchOnStream(ctx, due)
	})
	if err != nil {
		return nil, err
	}
	if runtime.polled() {
		hello, err := g.Call(ctx, &wire.Request{Op: wire.OpHello})
		if err != nil {
			return nil, err
		}
		if err := g.acceptHello(hello); err != nil {
			return nil, err
		}
	}
	return g, nil
}

// launchDaemon starts the guest in the background, for exchanges to reach.
func (g *Guest) launchDaemon(ctx context.Context) error {
	if _, err := g.runtime.Exchange(ctx, []string{"daemon"}, g.key[:], wire.MaxReply); err != nil {
		return runtimeError{err}
	}
	return nil
}

// launchOnStream starts the guest on a stream of its own, and greets it there.
func (g *Guest) launchOnStream(ctx context.Context, due time.Time) (err error) {
	conn, err := g.runtime.Stream(ctx, "serve")
	if err != nil {
		return runtimeError{err}
	}
	g.stream = newStream(conn)
	defer func() {
		if err != nil {
			g.Close()
		}
	}()
	if _, err := conn.Write(g.key[:]); err != nil {
		return err
	}
	hello, err := g.stream.roundTrip(ctx, due, g.tags.Add(1), &wire.Request{Op: wire.OpHello})
	if err != nil {
		return err
	}
	return g.acceptHello(hello)
}

// acceptHello checks the guest's first reply, and records what it says.
func (g *Guest) acceptHello(hello *wire.Reply) error {
	if hello.Code != wire.Version || len(hello.PIDs) != 1 {
		return wire.ErrMalformed
	}
	g.pid = hello.PIDs[0]
	g.Tasks = hello.Tasks
	g.InitTasks = hello.InitTasks
	g.User = hello.User
	if len(g.User.Home) > passwd.MaxHome {
		g.User.Home = "/"
	}
	return nil
}

// Polled reports whether requests travel in exchanges, and not on a stream.
func (g *Guest) Polled() bool { return g.runtime.polled() }

// NewID returns an id for a command or file. Release it when it is finished.
func (g *Guest) NewID() uint64 { return g.ids.Add(1) }

// Release frees ids with the next request, which spares a short command a
// second round trip.
func (g *Guest) Release(ids ...uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.releases = append(g.releases, ids...)
}

func (g *Guest) takeReleases() []uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	ids := g.releases
	g.releases = nil
	return ids
}

// Call sends r until it is answered. It sets r.Release.
func (g *Guest) Call(ctx context.Context, r *wire.Request) (reply *wire.Reply, err error) {
	r.Release = g.takeReleases()
	tries := 0
	// If the very first exchange finds no guest, no guest has seen the request.
	unseen := false
	err = g.runtime.retry(ctx, r.Wait+g.runtime.transferTime(r), func(ctx context.Context, due time.Time) (err error) {
		reply, err = g.roundTrip(ctx, due, r)
		tries++
		unseen = tries == 1 && g.runtime.polled() && errors.Is(err, wire.ErrGone)
		return err
	})
	switch {
	case errors.Is(err, ErrLost):
		g.Close()
		if unseen {
			err = ErrAbsent
		}
	case err != nil:
		g.Release(r.Release...)
	case g.runtime.Answered != nil:
		g.runtime.Answered(reply)
	}
	return reply, err
}

// Check returns ErrLost if the guest is known to be gone. It asks the guest
// only when the stream to it has broken.
func (g *Guest) Check(ctx context.Context) error {
	if g.seemsConnected() {
		return nil
	}
	_, err := g.Call(ctx, &wire.Request{Op: wire.OpRelease})
	return err
}

func (g *Guest) seemsConnected() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.runtime.polled() {
		return !g.lost
	}
	return g.stream != nil && g.stream.failure() == nil
}

// Close gives the guest up. Calls in flight and later ones fail with ErrLost.
func (g *Guest) Close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.lost = true
	if g.stream != nil {
		g.stream.fail(wire.ErrGone)
	}
}

func (g *Guest) isLost() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.lost
}

// relayArgs returns the arguments with which the guest program reaches this guest's socket.
func (g *Guest) relayArgs() []string {
	return []string{"relay", g.key.Name(), strconv.FormatUint(uint64(g.pid), 10)}
}

// roundTrip sends a request once, and waits for its reply.
func (g *Guest) roundTrip(ctx context.Context, due time.Time, r *wire.Request) (*wire.Reply, error) {
	tag := g.tags.Add(1)
	if g.runtime.polled() {
		return g.exchange(ctx, tag, r)
	}
	s, err := g.connect(ctx)
	if err != nil {
		return nil, err
	}
	return s.roundTrip(ctx, due, tag, r)
}

// exchange carries a sealed request and its reply through one run of a relay.
func (g *Guest) exchange(ctx context.Context, tag uint64, r *wire.Request) (*wire.Reply, error) {
	if g.isLost() {
		return nil, wire.ErrGone
	}
	output, err := g.runtime.Exchange(ctx, g.relayArgs(), g.key.SealRequest(tag, r), wire.MaxReply+1024)
	if err != nil {
		return nil, runtimeError{err}
	}
	reply, err := g.key.OpenReply(output, tag)
	if err != nil {
		return nil, err
	}
	if g.isLost() {
		// The guest was given up meanwhile, so this reply may come from a restored snapshot.
		return nil, wire.ErrMalformed
	}
	return reply, nil
}
