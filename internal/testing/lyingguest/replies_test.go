package lyingguest

import (
	"context"
	"errors"
	"io"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"paddock"
	"paddock/internal/frontend/api"
	"paddock/internal/guest/passwd"
	"paddock/internal/guest/wire"
)

// after gives the same reply to every request about a command or file, each after a pause.
func after(pause time.Duration, reply wire.Reply) func(*Call) {
	return func(c *Call) {
		if c.Op == wire.OpLookup || c.Op == wire.OpSweep {
			honest(c)
			return
		}
		reply := reply
		if reply.Offsets == [2]int64{} {
			reply.Offsets = c.Offsets
		}
		if c.Sleep(pause) {
			c.Reply(reply)
		}
	}
}

func out(data []byte) [2][]byte { return [2][]byte{data} }

func TestRepliesThatAreWellFormedLies(t *testing.T) {
	const commands, trees = "exec stream input user ", "read-tree write-tree "
	const escapes = "\x1b]0;title\a\x1b[2J\r\npaddock: \u009b6n\u202e\x00\xff"
	long := strings.Repeat(escapes, 10_000)
	for name, c := range map[string]struct {
		script      func(*Call)
		calls, kind string
	}{
		"nothing, at once":   {after(0, wire.Reply{}), commands + trees + "read", api.KindUnavailable},
		"never finished":     {after(2*time.Second, wire.Reply{}), commands + trees + "read", api.KindUnavailable},
		"a byte at a time":   {after(7*time.Second, wire.Reply{Output: out(chunk[:1])}), commands + trees + "read", api.KindUnavailable},
		"endless output":     {after(7*time.Second, wire.Reply{Output: out(chunk)}), "exec stream", api.KindUnavailable},
		"endless complaints": {after(7*time.Second, wire.Reply{Output: [2][]byte{1: chunk[:64<<10]}}), trees, api.KindUnavailable},
		"an endless file":    {after(0, wire.Reply{Output: out(chunk)}), "read", api.KindTooLarge},
		"a file of any size": {after(0, wire.Reply{Output: out(chunk), Code: math.MaxInt64}), "read", api.KindTooLarge},
		"oversized chunks": {
			after(0, wire.Reply{Output: [2][]byte{make([]byte, wire.MaxChunk+1), chunk}, Code: limit}),
			"read",
			api.KindUnavailable,
		},
		"output out of place": {
			after(0, wire.Reply{Done: true, Output: out(chunk[:1]), Offsets: [2]int64{-1}}),
			commands + trees,
			api.KindUnavailable,
		},
		"output beyond count": {
			after(0, wire.Reply{Done: true, Output: out(chunk[:1]), Offsets: [2]int64{math.MaxInt64}}),
			commands + trees,
			api.KindUnavailable,
		},
		"escapes in an error":  {after(0, wire.Reply{Errno: long, Message: long}), commands + trees + "read write", api.KindFile},
		"escapes from a tree":  {after(0, wire.Reply{Done: true, Code: 1, Output: [2][]byte{1: []byte(long)}}), trees, api.KindFile},
		"escapes in a timeout": {after(0, wire.Reply{Done: true, TimedOut: true, Output: out([]byte(long))}), commands, api.KindTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, polled bool) {
				for call := range strings.FieldsSeq(c.calls) {
					t.Run(call, func(t *testing.T) { want(t, try(t, &Box{Polled: polled, Script: c.script}, calls[call]), c.kind) })
				}
			})
		})
	}
}

// slow is a caller's own reader or writer, which takes an hour for each call.
type slow struct{ reads int }

func (*slow) Write(p []byte) (int, error) {
	time.Sleep(time.Hour)
	return len(p), nil
}

func (s *slow) Read([]byte) (int, error) {
	time.Sleep(time.Hour)
	if s.reads == 0 {
		return 0, io.EOF
	}
	s.reads--
	return 1, nil
}

// The control of the bounds on time: they are not for what is only long, or waits for its caller.
func TestWhatIsSlowAndHonestGoesOn(t *testing.T) {
	printing := func(count int64, data []byte) func(*Call) {
		return func(c *Call) {
			c.Sleep(7 * time.Second)
			c.Reply(wire.Reply{Done: c.Offsets[0] >= count*int64(len(data)), Offsets: c.Offsets, Output: out(data)})
		}
	}
	var fed atomic.Bool
	for name, c := range map[string]struct {
		script func(*Call)
		do     call
	}{
		"a long copy": {printing(150, chunk[:64<<10]), calls["read-tree"]},
		"a slow writer": {printing(2, chunk[:1]), func(ctx context.Context, b *paddock.Box) error {
			return b.ReadTree(ctx, "tree", new(slow), paddock.TreeOptions{})
		}},
		"a late reader": {printing(2, chunk[:1]), exec(paddock.Command{Stdout: new(slow)})},
		"a slow reader": {func(c *Call) {
			if c.EOF && c.Op == wire.OpInput {
				fed.Store(true)
			}
			c.Sleep(c.Wait)
			c.Reply(wire.Reply{Done: c.Op == wire.OpInput || fed.Load()})
		}, func(ctx context.Context, b *paddock.Box) error {
			return b.WriteTree(ctx, "tree", &slow{1}, paddock.TreeOptions{})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			want(t, tryWithin(t, 24*time.Hour, maxHeap, &Box{Script: c.script}, c.do), "success")
		})
	}
}

func TestAFilesStatedSizeCostsNothing(t *testing.T) {
	for _, data := range [][]byte{chunk[:1], chunk} {
		b := &Box{Script: func(c *Call) {
			if c.Offset == 0 {
				c.Reply(wire.Reply{Code: paddock.DefaultReadLimit, Output: out(data)})
			} else {
				honest(c)
			}
		}}
		var kept []byte
		err := tryWithin(t, maxTime, paddock.DefaultReadLimit+maxHeap, b, func(ctx context.Context, box *paddock.Box) (err error) {
			kept, err = box.ReadFile(ctx, "file", paddock.ReadOptions{})
			return err
		})
		if err != nil || len(kept) != len(data) || cap(kept) > 4*wire.MaxChunk {
			t.Errorf("%d bytes are kept in %d: %v", len(kept), cap(kept), err)
		}
	}
}

// A runtime would refuse these, and that would look like its own failure.
func TestUsersThatCannotBeDoNotReachTheRuntime(t *testing.T) {
	for name, reply := range map[string]wire.Reply{
		"user":    {User: passwd.User{UID: math.MaxUint32}},
		"group":   {User: passwd.User{GID: 1 << 31}},
		"member":  {User: passwd.User{Groups: []uint32{1, 1 << 31}}},
		"groups":  {User: passwd.User{Groups: make([]uint32, wire.MaxList)}},
		"home":    {User: passwd.User{Home: strings.Repeat("a", 1<<20)}},
		"escapes": {Errno: wire.ErrnoNoUser, Message: "\x1b[2J\n"},
	} {
		t.Run(name, func(t *testing.T) {
			b := &Box{Script: func(c *Call) { c.Reply(reply) }}
			want(t, try(t, b, func(ctx context.Context, box *paddock.Box) error {
				_, err := box.ReadFile(ctx, "file", paddock.ReadOptions{User: "agent"})
				return err
			}), api.KindUnknownUser)
			if b.Opened.Load() != 1 {
				t.Error("a guest was started")
			}
		})
	}
}

// Each lookup names a new user, whose guest greets with all that a frame holds.
func TestAFloodOfUsersIsBounded(t *testing.T) {
	bothWays(t, func(t *testing.T, polled bool) {
		var users atomic.Uint32
		home := string(chunk)
		b := &Box{Polled: polled, Hello: func(hello *wire.Reply) { hello.User.Home = home }, Script: func(c *Call) {
			c.Reply(wire.Reply{Done: true, User: passwd.User{UID: users.Add(1)}})
		}}
		want(t, try(t, b, func(ctx context.Context, box *paddock.Box) (err error) {
			for i := 0; i < 1000 && err == nil; i++ {
				err = calls["user"](ctx, box)
			}
			if open := b.Open.Load(); open > 64 {
				t.Errorf("the host holds %d streams", open)
			}
			return errors.Join(err, calls["exec"](ctx, box))
		}), api.KindUnavailable)
	})
}

// The runtime may be wrong just as well as the guest, so this one is a fault.
func TestAGuestOfAnotherUserGetsNoCommand(t *testing.T) {
	b := &Box{Hello: func(hello *wire.Reply) { hello.User.UID = 0 }, Script: func(c *Call) {
		if c.Op != wire.OpLookup {
			t.Errorf("it was sent %+v", c.Request)
		}
		c.Reply(wire.Reply{Done: true, User: passwd.User{UID: 1000}})
	}}
	want(t, try(t, b, calls["user"]), api.KindFault)
}
