// Package channel is the host's end of the conversation with one guest.
//
// It repeats a request until it is answered, across dropped streams and lost
// replies. When it gives up it says on which side the trouble lies: ErrLost if
// the runtime works and the guest does not, and any other error if the runtime
// could not be reached.
package channel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"paddock/backend"
	"paddock/internal/backendkit/optional"
	"paddock/internal/guest/passwd"
	"paddock/internal/guest/wire"
)

// ErrLost means that the guest was killed, stays silent or breaks the protocol.
var ErrLost = errors.New("the guest in the box stopped answering")

// ErrAbsent is ErrLost for a request that the guest cannot have seen.
var ErrAbsent = fmt.Errorf("%w before this request", ErrLost)

// A Runtime starts the guest program in a box. Exactly one of Stream and Exchange is set.
type Runtime struct {
	Stream   func(ctx context.Context, args ...string) (io.ReadWriteCloser, error)
	Exchange func(ctx context.Context, args []string, input []byte, limit int) ([]byte, error)
	// Outage, if it is set, is how long the runtime may be unreachable.
	Outage time.Duration
	// Starved, if it is set, reports whether the box's machine is so busy that a guest's silence proves nothing.
	Starved func() bool
	// Answered, if it is set, sees each reply before Call returns it.
	Answered func(*wire.Reply)
}

// A runtimeError is a failure to start the guest program at all.
type runtimeError struct{ error }

func (e runtimeError) Unwrap() error { return e.error }

// These are variables so that tests need not wait for them.
var (
	// patience is how long a reply may be overdue. It doubles with each
	// silence, since a box may simply be starved of CPU.
	patience = 8 * time.Second
	// outage is the default for Runtime.Outage.
	outage = 30 * time.Second
)

const (
	maxSilences = 3
	maxBreaks   = 8
	// famine is how long a busy machine excuses a guest. The box itself may be what keeps it busy.
	famine = 10 * time.Minute
)

// A Guest is one guest process. It is safe for concurrent use.
type Guest struct {
	// User is who the guest runs as.
	User passwd.User
	// Tasks and InitTasks are as in the guest's first reply.
	Tasks, InitTasks uint32

	runtime Runtime
	key     wire.Key
	pid     uint32
	ids     atomic.Uint64
	tags    atomic.Uint64

	dialing chan struct{} // held while connecting
	mute    atomic.Bool   // it is the guest, and not the runtime, that holds that up

	mu       sync.Mutex
	stream   *stream
	lost     bool
	releases []uint64
}

// Start launches a guest and waits for its first answer.
func Start(ctx context.Context, runtime Runtime) (*Guest, error) {
	var g *Guest
	// A key is given once, so each try at a stream is a new guest.
	err := runtime.retry(ctx, 0, func(ctx context.Context, due time.Time) error {
		g = &Guest{runtime: runtime, key: wire.NewKey(), dialing: make(chan struct{}, 1)}
		if runtime.Exchange != nil {
			if _, err := runtime.Exchange(ctx, []string{"daemon"}, g.key[:], wire.MaxReply); err != nil {
				return runtimeError{err}
			}
			return nil
		}
		conn, err := runtime.Stream(ctx, "serve")
		if err != nil {
			return runtimeError{err}
		}
		g.stream = newStream(conn)
		if _, err = conn.Write(g.key[:]); err == nil {
			err = g.greet(g.stream.roundTrip(ctx, due, g.tags.Add(1), &wire.Request{Op: wire.OpHello}))
		}
		if err != nil {
			g.Close()
		}
		return err
	})
	if err == nil && runtime.Exchange != nil {
		err = g.greet(g.Call(ctx, &wire.Request{Op: wire.OpHello}))
	}
	if err != nil {
		return nil, err
	}
	return g, nil
}

func (g *Guest) greet(hello *wire.Reply, err error) error {
	if err != nil {
		return err
	}
	if hello.Code != wire.Version || len(hello.PIDs) != 1 {
		return wire.ErrMalformed
	}
	g.Tasks, g.InitTasks = hello.Tasks, hello.InitTasks
	if g.User, g.pid = hello.User, hello.PIDs[0]; len(g.User.Home) > passwd.MaxHome {
		g.User.Home = "/"
	}
	return nil
}

// NewID returns an id for a command or file. Release it when it is finished.
func (g *Guest) NewID() uint64 { return g.ids.Add(1) }

// Release frees id with the next request, which spares a short command a
// second round trip.
func (g *Guest) Release(id ...uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.releases = append(g.releases, id...)
}

// Call sends r until it is answered.
func (g *Guest) Call(ctx context.Context, r *wire.Request) (reply *wire.Reply, err error) {
	g.mu.Lock()
	r.Release, g.releases = g.releases, nil
	g.mu.Unlock()
	tries, absent := 0, false
	err = g.runtime.retry(ctx, r.Wait+g.runtime.carrying(r), func(ctx context.Context, due time.Time) (err error) {
		reply, err = g.roundTrip(ctx, due, r)
		tries++
		absent = tries == 1 && g.runtime.Exchange != nil && errors.Is(err, wire.ErrGone)
		return err
	})
	switch {
	case errors.Is(err, ErrLost):
		g.Close()
		if absent {
			err = ErrAbsent
		}
	case err != nil:
		g.Release(r.Release...)
	case g.runtime.Answered != nil:
		g.runtime.Answered(reply)
	}
	return reply, err
}

// carrying is how much longer an exchange may take than a round trip on a stream.
func (r Runtime) carrying(request *wire.Request) time.Duration {
	if r.Exchange == nil {
		return 0
	}
	size := len(request.Data) + len(request.Path) + len(request.Command.Dir) + 1024
	for _, text := range slices.Concat(request.Command.Args, request.Command.Env) {
		size += len(text) + 4
	}
	if size <= optional.SmallInput {
		return 2 * patience
	}
	return time.Minute + time.Duration(size>>20)*15*time.Second
}

// Check returns ErrLost if the guest is known to be gone. It asks the guest
// only when the stream to it has broken.
func (g *Guest) Check(ctx context.Context) error {
	g.mu.Lock()
	connected := g.stream != nil && g.stream.failure() == nil || g.runtime.Exchange != nil && !g.lost
	g.mu.Unlock()
	if connected {
		return nil
	}
	_, err := g.Call(ctx, &wire.Request{Op: wire.OpRelease})
	return err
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

func (g *Guest) relayArgs() []string {
	return []string{"relay", g.key.Name(), strconv.FormatUint(uint64(g.pid), 10)}
}

func (g *Guest) roundTrip(ctx context.Context, due time.Time, r *wire.Request) (*wire.Reply, error) {
	tag := g.tags.Add(1)
	if g.runtime.Exchange == nil {
		s, err := g.connect(ctx)
		if err != nil {
			return nil, err
		}
		return s.roundTrip(ctx, due, tag, r)
	}
	if _, err := g.current(); err != nil {
		return nil, err
	}
	output, err := g.runtime.Exchange(ctx, g.relayArgs(), g.key.SealRequest(tag, r), wire.MaxReply+1024)
	if err != nil {
		return nil, runtimeError{err}
	}
	reply, err := g.key.OpenReply(output, tag)
	if _, gone := g.current(); gone != nil && err == nil {
		return nil, wire.ErrMalformed // given up meanwhile, so this may come from a restored snapshot
	}
	return reply, err
}

// retry repeats try, whose answer is due after wait, until it succeeds or it
// is clear whose fault that is.
func (r Runtime) retry(ctx context.Context, wait time.Duration, try func(ctx context.Context, due time.Time) error) error {
	var silences, breaks int
	var downSince time.Time
	began := time.Now()
	outage := cmp.Or(r.Outage, outage)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		due := time.Now().Add(wait + patience<<silences)
		attempt, cancel := context.WithDeadline(ctx, due)
		err := try(attempt, due)
		silent := attempt.Err() != nil
		cancel()
		_, down := errors.AsType[runtimeError](err)
		down = down || errors.Is(err, backend.ErrNotStarted)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, backend.ErrObstructed):
			return fmt.Errorf("%w: %w", ErrLost, err)
		case down && downSince.IsZero():
			downSince = time.Now()
		case down && time.Since(downSince) > outage:
			return fmt.Errorf("cannot reach the box for %s: %w", outage, err)
		case down:
		case errors.Is(err, wire.ErrGone), errors.Is(err, wire.ErrMalformed):
			return ErrLost
		default:
			breaks++
		}
		if silent {
			silences++
		}
		if !down && (silences >= maxSilences || breaks >= maxBreaks) {
			if r.Starved == nil || !r.Starved() || time.Since(began) > famine {
				return ErrLost
			}
			breaks = 0
		}
		silences = min(silences, maxSilences-1)
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
