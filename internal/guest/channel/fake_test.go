package channel

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"paddock/internal/guest/passwd"
	"paddock/internal/guest/wire"
)

const fakePID = 42

var errRuntimeDown = errors.New("the runtime is down")

// A fakeBox is a runtime and the guest in it, in memory. Its guest speaks the real protocol.
type fakeBox struct {
	mu       sync.Mutex
	behavior behavior
	key      wire.Key
	conns    []net.Conn
	launches [][]string     // the arguments of each start of the guest program
	requests []wire.Request // all that the guest has received, other than OpHello
}

// A behavior says how a fakeBox differs from a healthy one.
type behavior struct {
	// hello changes the guest's first reply.
	hello func(*wire.Reply)
	// launch is called before each start of the guest program, which fails with its error.
	launch func(ctx context.Context) error
	// relay takes the place of a relay on a stream.
	relay func(conn net.Conn)
	// answer takes the place of the guest's answer on a stream.
	answer func(conn *fakeConn, tag uint64, r *wire.Request)
	// output takes the place of what a relay prints in an exchange.
	output func(key *wire.Key, tag uint64, r *wire.Request) ([]byte, error)
}

// simulate runs a test on a simulated clock.
func simulate(t *testing.T, test func(t *testing.T, box *fakeBox)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		box := new(fakeBox)
		defer box.breakStreams()
		test(t, box)
	})
}

func (b *fakeBox) behave(next behavior) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.behavior = next
}

func (b *fakeBox) state() (behavior, wire.Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.behavior, b.key
}

func (b *fakeBox) setKey(key wire.Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.key = key
}

func (b *fakeBox) received() []wire.Request {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.requests)
}

// relays returns the arguments of each relay that the host has tried to start.
func (b *fakeBox) relays() [][]string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(b.launches), func(args []string) bool { return args[0] != "relay" })
}

// breakStreams closes every stream, and waits for the host to notice.
func (b *fakeBox) breakStreams() {
	b.mu.Lock()
	for _, conn := range b.conns {
		conn.Close()
	}
	b.mu.Unlock()
	synctest.Wait()
}

func (b *fakeBox) launch(ctx context.Context, args []string) error {
	b.mu.Lock()
	b.launches = append(b.launches, args)
	launch := b.behavior.launch
	b.mu.Unlock()
	if launch != nil {
		return launch(ctx)
	}
	return nil
}

func (b *fakeBox) record(r *wire.Request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.requests = append(b.requests, *r)
}

func (b *fakeBox) hello() *wire.Reply {
	reply := &wire.Reply{Code: wire.Version, PIDs: []uint32{fakePID}, Tasks: 5, InitTasks: 3, User: passwd.Root()}
	if current, _ := b.state(); current.hello != nil {
		current.hello(reply)
	}
	return reply
}

// echo is a healthy guest's answer. It shows which request it belongs to.
func echo(r *wire.Request) *wire.Reply { return &wire.Reply{Code: int64(r.ID)} }

// stream implements Runtime.Stream.
func (b *fakeBox) stream(ctx context.Context, args ...string) (io.ReadWriteCloser, error) {
	if err := b.launch(ctx, args); err != nil {
		return nil, err
	}
	host, guest := net.Pipe()
	b.mu.Lock()
	b.conns = append(b.conns, guest)
	b.mu.Unlock()
	go func() {
		defer guest.Close()
		current, key := b.state()
		switch {
		case args[0] == "serve":
			if _, err := io.ReadFull(guest, key[:]); err == nil {
				b.setKey(key)
				b.serve(guest)
			}
		case current.relay != nil:
			current.relay(guest)
		case acceptRelay(guest, &key) == nil:
			b.serve(guest)
		}
	}()
	return host, nil
}

// acceptRelay does what a relay and a guest with this key do when the host attaches.
func acceptRelay(conn net.Conn, key *wire.Key) error {
	if _, err := conn.Write([]byte{wire.RelayConnected}); err != nil {
		return err
	}
	var mode [1]byte
	if _, err := io.ReadFull(conn, mode[:]); err != nil {
		return err
	}
	if mode[0] != wire.ModeStream {
		return wire.ErrMalformed
	}
	return key.Accept(conn)
}

// A fakeConn is the guest's end of a stream.
type fakeConn struct {
	net.Conn
	writing chan struct{} // a lock that, unlike a mutex, lets simulated time pass
}

func (c *fakeConn) send(data []byte) {
	c.writing <- struct{}{}
	defer func() { <-c.writing }()
	_, _ = c.Write(data)
}

func (c *fakeConn) reply(tag uint64, reply *wire.Reply) { c.send(wire.Frame(nil, tag, reply)) }

func (b *fakeBox) serve(raw net.Conn) {
	conn := &fakeConn{Conn: raw, writing: make(chan struct{}, 1)}
	for {
		r := new(wire.Request)
		tag, err := wire.ReadFrame(conn, wire.MaxRequest, r)
		if err != nil {
			return
		}
		if r.Op == wire.OpHello {
			go conn.reply(tag, b.hello())
			continue
		}
		b.record(r)
		if current, _ := b.state(); current.answer != nil {
			go current.answer(conn, tag, r)
		} else {
			go conn.reply(tag, echo(r))
		}
	}
}

// exchange implements Runtime.Exchange.
func (b *fakeBox) exchange(ctx context.Context, args []string, input []byte, _ int) ([]byte, error) {
	if err := b.launch(ctx, args); err != nil {
		return nil, err
	}
	if args[0] == "daemon" {
		b.setKey(wire.Key(input))
		return nil, nil
	}
	current, key := b.state()
	if args[1] != key.Name() || input[0] != wire.ModeExchange {
		return []byte{wire.RelayRefused}, nil
	}
	r := new(wire.Request)
	tag, err := key.OpenRequest(bytes.NewReader(input[1:]), r)
	if err != nil {
		return []byte{wire.RelayConnected}, nil // the guest hangs up
	}
	if r.Op == wire.OpHello {
		return sealed(&key, tag, b.hello()), nil
	}
	b.record(r)
	if current.output != nil {
		return current.output(&key, tag, r)
	}
	return sealed(&key, tag, echo(r)), nil
}

// sealed returns what a relay prints for a reply.
func sealed(key *wire.Key, tag uint64, reply *wire.Reply) []byte {
	return append([]byte{wire.RelayConnected}, key.SealReply(tag, reply)...)
}

func (b *fakeBox) streaming() Runtime { return Runtime{Stream: b.stream} }
func (b *fakeBox) polled() Runtime    { return Runtime{Exchange: b.exchange} }

// onBothTransports simulates a test once with streams, and once with exchanges.
func onBothTransports(t *testing.T, test func(t *testing.T, box *fakeBox, runtime Runtime)) {
	t.Run("streams", func(t *testing.T) {
		simulate(t, func(t *testing.T, box *fakeBox) { test(t, box, box.streaming()) })
	})
	t.Run("exchanges", func(t *testing.T) {
		simulate(t, func(t *testing.T, box *fakeBox) { test(t, box, box.polled()) })
	})
}

func start(t *testing.T, runtime Runtime) *Guest {
	t.Helper()
	g, err := Start(t.Context(), runtime)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func poll(id uint64) *wire.Request { return &wire.Request{Op: wire.OpPoll, ID: id} }

// wantAnswer checks that a request gets its own reply.
func wantAnswer(t *testing.T, g *Guest, r *wire.Request) {
	t.Helper()
	reply, err := g.Call(t.Context(), r)
	if err != nil || reply.Code != int64(r.ID) {
		t.Errorf("request %d got %+v, %v", r.ID, reply, err)
	}
}

// wantLost checks that a request fails with ErrLost, and may have been seen by the guest.
func wantLost(t *testing.T, g *Guest, r *wire.Request) {
	t.Helper()
	if _, err := g.Call(t.Context(), r); !errors.Is(err, ErrLost) || errors.Is(err, ErrAbsent) {
		t.Errorf("request %d got %v, want ErrLost", r.ID, err)
	}
}

// wantElapsed checks the simulated time since began, allowing for the pauses between tries.
func wantElapsed(t *testing.T, began time.Time, want time.Duration) {
	t.Helper()
	if got := time.Since(began); got < want || got > want+3*time.Second {
		t.Errorf("it took %s of simulated time, want %s", got, want)
	}
}
