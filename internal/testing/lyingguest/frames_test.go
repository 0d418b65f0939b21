package lyingguest

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"paddock"
	"paddock/internal/frontend/api"
	"paddock/internal/guest/wire"
)

func header(size uint32, tag uint64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(nil, size), tag)
}

// flood sends data for as long as the host takes it, which must not be long.
func flood(t *testing.T, l *Line, data []byte) {
	for sent := 0; l.Send(data); sent += len(data) {
		if sent > 2*wire.MaxReply {
			t.Error("the host keeps reading")
			return
		}
	}
}

func drip(l *Line, data []byte) {
	for len(data) > 0 && l.Send(data[:1]) && l.Sleep(time.Minute) {
		data = data[1:]
	}
}

// everyCall must find the box unavailable, after few tries.
func everyCall(t *testing.T, script func(*Call), relay func(*Line)) {
	bothWays(t, func(t *testing.T, polled bool) {
		for name, do := range calls {
			t.Run(name, func(t *testing.T) {
				b := &Box{Polled: polled, Script: script, Relay: relay}
				want(t, try(t, b, do), api.KindUnavailable)
				if b.Opened.Load() > 32 {
					t.Errorf("the host opened %d streams", b.Opened.Load())
				}
			})
		}
	})
}

func TestFramesThatBreakTheProtocol(t *testing.T) {
	done := wire.Reply{Done: true}
	noise := bytes.Repeat([]byte{0xff}, 64<<10)
	noiseAfterHeader := func(size uint32) func(*Call) {
		return func(c *Call) {
			c.Send(header(size, c.Tag))
			flood(t, c.Line, noise)
		}
	}
	halfAFrame := func(c *Call) {
		c.Send(header(wire.MaxReply, c.Tag))
		c.Hang()
	}
	for name, script := range map[string]func(*Call){
		"silence":             func(c *Call) { c.Hang() },
		"a byte a minute":     func(c *Call) { drip(c.Line, c.Encode(c.Tag, done)) },
		"a frame of 4 GiB":    noiseAfterHeader(1<<32 - 1),
		"a byte too large":    noiseAfterHeader(wire.MaxReply + 1),
		"a frame without end": noiseAfterHeader(wire.MaxReply),
		"half a frame":        halfAFrame,
		"empty frames":        func(c *Call) { flood(t, c.Line, bytes.Repeat(header(0, c.Tag), 5000)) },
		"an endless list":     func(c *Call) { c.Reply(wire.Reply{Done: true, PIDs: make([]uint32, wire.MaxList+1)}) },
		"replies unasked":     func(c *Call) { flood(t, c.Line, bytes.Repeat(c.Encode(c.Tag+1000, done), 2000)) },
		"an earlier reply":    func(c *Call) { c.Send(c.Encode(c.Tag-1, done)) },
		"a flood of streams":  func(c *Call) { c.Close() },
	} {
		t.Run(name, func(t *testing.T) { everyCall(t, script, nil) })
	}
}

// The first request breaks its stream, so that the host turns to a relay.
func TestRelaysThatBreakTheProtocol(t *testing.T) {
	connected := []byte{wire.RelayConnected}
	for name, relay := range map[string]func(*Line){
		"silence":         (*Line).Hang,
		"gone at once":    func(*Line) {},
		"refused":         func(l *Line) { l.Send([]byte{wire.RelayRefused}) },
		"a byte a minute": func(l *Line) { drip(l, append(connected, chunk[:100]...)) },
		"endless":         func(l *Line) { flood(t, l, bytes.Repeat(connected, 64<<10)) },
	} {
		t.Run(name, func(t *testing.T) { everyCall(t, func(c *Call) { c.Close() }, relay) })
	}
}

func TestStreamsThatGoWrongOnceAttached(t *testing.T) {
	for name, relay := range map[string]func(*Line){
		"another key": func(l *Line) {
			l.Key = wire.NewKey()
			l.Attach()
		},
		"never reads": func(l *Line) {
			l.Attach()
			l.Hang()
		},
		"speaks first": func(l *Line) {
			l.Attach()
			flood(t, l, wire.Frame(nil, 1, &wire.Reply{Done: true}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, do := range calls {
				want(t, try(t, &Box{Script: func(c *Call) { c.Close() }, Relay: relay}, do), api.KindUnavailable)
			}
		})
	}
}

// Calls wait for each other to attach, and must still tell a guest that hangs from a runtime that does.
func TestCallsThatWaitTogetherKnowWhoIsSilent(t *testing.T) {
	verdicts := map[time.Duration]string{time.Hour: api.KindUnavailable, time.Second: api.KindFault, 20 * time.Second: api.KindFault}
	for stuckAfter, verdict := range verdicts {
		for _, apart := range []time.Duration{0, time.Millisecond, time.Second} {
			b := &Box{Script: func(c *Call) { c.Hang() }, Relay: (*Line).Hang}
			_ = try(t, b, func(ctx context.Context, box *paddock.Box) error {
				defer time.AfterFunc(stuckAfter, func() { b.Stuck.Store(true) }).Stop()
				var all sync.WaitGroup
				for range 16 {
					all.Go(func() { want(t, calls["read"](ctx, box), verdict) })
					time.Sleep(apart)
				}
				all.Wait()
				return nil
			})
		}
	}
}

// Each guest answers, and then begins a frame that nobody waits for and no clock runs on.
func TestIdleStreamsHoldNoFrames(t *testing.T) {
	var users atomic.Uint32
	b := &Box{Script: func(c *Call) {
		reply := wire.Reply{Done: true}
		reply.User.UID = users.Add(1)
		c.Reply(reply)
		if c.Op == wire.OpWrite {
			c.Send(header(wire.MaxReply, c.Tag))
		}
	}}
	want(t, try(t, b, func(ctx context.Context, box *paddock.Box) error {
		for i := range 60 {
			if err := box.WriteFile(ctx, "file", new(bytes.Reader), paddock.WriteOptions{User: fmt.Sprint(i)}); err != nil {
				return err
			}
		}
		return nil
	}), "success")
}

// Otherwise the deadlines of some calls would use up the tries of another, and the box would get the blame.
func TestACallersDeadlineLeavesTheStreamAlone(t *testing.T) {
	b := &Box{Script: func(c *Call) {
		if c.Sleep(time.Second) {
			honest(c)
		}
	}}
	want(t, try(t, b, func(ctx context.Context, box *paddock.Box) error {
		var hasty sync.WaitGroup
		defer hasty.Wait()
		hasty.Go(func() {
			for range 30 {
				ctx, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
				_ = calls["read"](ctx, box)
				cancel()
			}
		})
		return calls["exec"](ctx, box)
	}), "success")
	if b.Opened.Load() != 1 {
		t.Errorf("the host opened %d streams", b.Opened.Load())
	}
}

func TestARequestThatItsCallerLeftStillFallsDue(t *testing.T) {
	b := &Box{Script: func(c *Call) { c.Hang() }}
	_ = try(t, b, func(ctx context.Context, box *paddock.Box) error {
		ctx, cancel := context.WithCancel(ctx)
		time.AfterFunc(time.Second, cancel)
		_ = calls["read"](ctx, box)
		time.Sleep(time.Minute)
		synctest.Wait()
		if b.Open.Load() != 0 {
			t.Error("the host still waits for the reply")
		}
		return nil
	})
}
