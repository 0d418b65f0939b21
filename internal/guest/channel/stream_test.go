package channel

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"reflect"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"paddock/internal/guest/wire"
)

// silenceLimit is the time that all the tries of a request get together: each timeout is twice the last.
const silenceLimit = replyTimeout * (1<<maxTimeouts - 1)

// answerAfterWait is a guest that takes as long as each request allows.
func answerAfterWait(conn *fakeConn, tag uint64, r *wire.Request) {
	time.Sleep(r.Wait)
	conn.reply(tag, echo(r))
}

func neverAnswer(*fakeConn, uint64, *wire.Request) {}

func slowPoll(id uint64, wait time.Duration) *wire.Request {
	return &wire.Request{Op: wire.OpPoll, ID: id, Wait: wait}
}

func TestCallsShareOneStreamAndEndInAnyOrder(t *testing.T) {
	simulate(t, func(t *testing.T, box *fakeBox) {
		g := start(t, box.streaming())
		box.behave(behavior{answer: answerAfterWait})
		began := time.Now()
		var calls sync.WaitGroup
		for id := range uint64(20) {
			wait := time.Duration(20-id) * time.Minute
			calls.Go(func() {
				wantAnswer(t, g, slowPoll(id, wait))
				wantElapsed(t, began, wait)
			})
			synctest.Wait()
		}
		calls.Wait()
		if requests, relays := len(box.received()), len(box.relays()); requests != 20 || relays != 0 {
			t.Errorf("there were %d requests and %d relays", requests, relays)
		}
	})
}

func TestABrokenStreamIsReplacedByOneRelay(t *testing.T) {
	simulate(t, func(t *testing.T, box *fakeBox) {
		g := start(t, box.streaming())
		box.behave(behavior{answer: neverAnswer})
		g.Release(9)
		var calls sync.WaitGroup
		for id := range uint64(3) {
			calls.Go(func() { wantAnswer(t, g, &wire.Request{Op: wire.OpStart, ID: id, Data: []byte("input")}) })
			synctest.Wait()
		}
		box.behave(behavior{})
		box.breakStreams()
		calls.Wait()

		_, key := box.state()
		if got, want := box.relays(), [][]string{{"relay", key.Name(), "42"}}; !reflect.DeepEqual(got, want) {
			t.Errorf("the relays were %q, want %q", got, want)
		}
		requests := box.received()
		if len(requests) != 6 {
			t.Fatalf("the guest received %+v", requests)
		}
		// The guest recognizes a repeat by its id, so nothing in it may change.
		for _, first := range requests[:3] {
			if !slices.ContainsFunc(requests[3:], func(repeat wire.Request) bool { return reflect.DeepEqual(first, repeat) }) {
				t.Errorf("%+v was not repeated unchanged: %+v", first, requests[3:])
			}
		}
	})
}

func TestCheckAttachesAgainAfterABreak(t *testing.T) {
	simulate(t, func(t *testing.T, box *fakeBox) {
		g := start(t, box.streaming())
		box.breakStreams()
		if err := g.Check(t.Context()); err != nil || len(box.relays()) != 1 {
			t.Errorf("got %v after %d relays", err, len(box.relays()))
		}
	})
}

func TestARelayThatFindsNoGuestEndsEveryCall(t *testing.T) {
	simulate(t, func(t *testing.T, box *fakeBox) {
		g := start(t, box.streaming())
		box.behave(behavior{relay: func(conn net.Conn) { _, _ = conn.Write([]byte{wire.RelayRefused}) }})
		box.breakStreams()
		wantLost(t, g, poll(1))
		box.behave(behavior{})
		wantLost(t, g, poll(2))
		if relays := len(box.relays()); relays != 1 {
			t.Errorf("there were %d relays", relays)
		}
	})
}

func TestAListenerWithAnotherKeyGetsNothing(t *testing.T) {
	simulate(t, func(t *testing.T, box *fakeBox) {
		g := start(t, box.streaming())
		accepted := make(chan error, 1)
		box.behave(behavior{relay: func(conn net.Conn) {
			other := wire.NewKey()
			accepted <- acceptRelay(conn, &other)
		}})
		box.breakStreams()
		wantLost(t, g, poll(1))
		// EOF means that the host sent not one byte after its nonce: neither its proof nor the request.
		if err := <-accepted; !errors.Is(err, io.EOF) {
			t.Errorf("the listener's handshake ended with %v", err)
		}
	})
}

func TestAGuestThatKeepsHangingUpIsLost(t *testing.T) {
	simulate(t, func(t *testing.T, box *fakeBox) {
		g := start(t, box.streaming())
		box.behave(behavior{answer: func(conn *fakeConn, _ uint64, _ *wire.Request) { conn.Close() }})
		wantLost(t, g, poll(1))
		if tries := len(box.received()); tries != maxFailures {
			t.Errorf("there were %d tries, want %d", tries, maxFailures)
		}
	})
}

func TestAGuestThatNeverFinishesAReplyIsLost(t *testing.T) {
	for name, answer := range map[string]func(*fakeConn, uint64, *wire.Request){
		"silence": neverAnswer,
		"half a frame": func(conn *fakeConn, tag uint64, r *wire.Request) {
			frame := wire.Frame(nil, tag, echo(r))
			conn.send(frame[:len(frame)-1])
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, box *fakeBox) {
				g := start(t, box.streaming())
				box.behave(behavior{answer: answer})
				began := time.Now()
				wantLost(t, g, poll(1))
				wantElapsed(t, began, silenceLimit)
			})
		})
	}
}

func TestAGuestThatStopsReadingIsLost(t *testing.T) {
	simulate(t, func(t *testing.T, box *fakeBox) {
		g := start(t, box.streaming())
		_, key := box.state()
		box.behave(behavior{relay: func(conn net.Conn) {
			if acceptRelay(conn, &key) == nil {
				<-t.Context().Done()
			}
		}})
		box.breakStreams()
		began := time.Now()
		wantLost(t, g, poll(1))
		wantElapsed(t, began, silenceLimit)
	})
}

// Only one call dials at a time, and the others must reach the same verdict while they wait.
func TestAHangWhileAttachingIsBlamedOnTheRightSide(t *testing.T) {
	hangingRelay := func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }
	hangingLaunch := func(ctx context.Context) error {
		<-ctx.Done()
		return errRuntimeDown
	}
	for name, c := range map[string]struct {
		behavior behavior
		wantLost bool
	}{
		"the guest hangs":   {behavior{relay: hangingRelay}, true},
		"the runtime hangs": {behavior{launch: hangingLaunch}, false},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, box *fakeBox) {
				g := start(t, box.streaming())
				box.behave(c.behavior)
				box.breakStreams()
				var calls sync.WaitGroup
				// The first call dials, and may do so for longer than the second waits in all.
				for _, wait := range []time.Duration{time.Hour, 0} {
					calls.Go(func() {
						if _, err := g.Call(t.Context(), slowPoll(1, wait)); err == nil || errors.Is(err, ErrLost) != c.wantLost {
							t.Errorf("the call that may wait for %s got %v", wait, err)
						}
					})
					synctest.Wait()
				}
				calls.Wait()
			})
		})
	}
}

// rawFrame returns a frame that claims to have a body of this size.
func rawFrame(size uint32, tag uint64, body ...byte) []byte {
	frame := binary.BigEndian.AppendUint32(nil, size)
	frame = binary.BigEndian.AppendUint64(frame, tag)
	return append(frame, body...)
}

func TestAMalformedFrameLosesTheGuestAtOnce(t *testing.T) {
	for name, frame := range map[string]func(tag uint64) []byte{
		"a tag that is not owed": func(tag uint64) []byte { return wire.Frame(nil, tag+1, new(wire.Reply)) },
		"a second hello":         func(uint64) []byte { return wire.Frame(nil, 1, new(wire.Reply)) },
		"one byte too large":     func(tag uint64) []byte { return rawFrame(wire.MaxReply+1, tag) },
		"the largest size":       func(tag uint64) []byte { return rawFrame(1<<32-1, tag) },
		"no body":                func(tag uint64) []byte { return rawFrame(0, tag) },
		"text beyond the body":   func(tag uint64) []byte { return rawFrame(2, tag, 100, 'x') },
		"a list too long": func(tag uint64) []byte {
			return wire.Frame(nil, tag, &wire.Reply{PIDs: make([]uint32, wire.MaxList+1)})
		},
		"bytes after the last field": func(tag uint64) []byte {
			body := wire.Frame(nil, tag, new(wire.Reply))[len(rawFrame(0, 0)):]
			body = append(body, 0)
			return rawFrame(uint32(len(body)), tag, body...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, box *fakeBox) {
				g := start(t, box.streaming())
				box.behave(behavior{answer: func(conn *fakeConn, tag uint64, _ *wire.Request) { conn.send(frame(tag)) }})
				began := time.Now()
				wantLost(t, g, poll(1))
				wantElapsed(t, began, 0)
				box.behave(behavior{})
				wantLost(t, g, poll(2))
				if relays := len(box.relays()); relays != 0 {
					t.Errorf("the host started %d relays", relays)
				}
			})
		})
	}
}

// This is the control for the test above.
func TestAReplyWithTwoWholeChunksIsAccepted(t *testing.T) {
	simulate(t, func(t *testing.T, box *fakeBox) {
		g := start(t, box.streaming())
		chunk := make([]byte, wire.MaxChunk)
		box.behave(behavior{answer: func(conn *fakeConn, tag uint64, _ *wire.Request) {
			conn.reply(tag, &wire.Reply{Code: 1, PIDs: make([]uint32, wire.MaxList), Output: [2][]byte{chunk, chunk}})
		}})
		wantAnswer(t, g, poll(1))
	})
}

func TestASecondReplyLosesTheGuest(t *testing.T) {
	simulate(t, func(t *testing.T, box *fakeBox) {
		g := start(t, box.streaming())
		box.behave(behavior{answer: func(conn *fakeConn, tag uint64, r *wire.Request) {
			conn.reply(tag, echo(r))
			conn.reply(tag, echo(r))
		}})
		wantAnswer(t, g, poll(1))
		synctest.Wait()
		wantLost(t, g, poll(2))
	})
}

func TestACancelledCallLeavesTheStreamToOthers(t *testing.T) {
	simulate(t, func(t *testing.T, box *fakeBox) {
		g := start(t, box.streaming())
		box.behave(behavior{answer: answerAfterWait})
		var other sync.WaitGroup
		other.Go(func() { wantAnswer(t, g, slowPoll(1, time.Hour)) })

		cause := errors.New("the caller left")
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(10*time.Second, func() { cancel(cause) })
		began := time.Now()
		if _, err := g.Call(ctx, slowPoll(2, time.Minute)); !errors.Is(err, cause) {
			t.Errorf("got %v, want the context's cause", err)
		}
		wantElapsed(t, began, 10*time.Second)
		if _, err := g.Call(ctx, poll(3)); !errors.Is(err, cause) {
			t.Errorf("a call that was cancelled beforehand got %v", err)
		}

		other.Wait() // the reply to the cancelled call comes meanwhile
		if requests, relays := len(box.received()), len(box.relays()); requests != 2 || relays != 0 {
			t.Errorf("there were %d requests and %d relays", requests, relays)
		}
	})
}

// Otherwise a guest could make the host keep a record of every cancelled call.
func TestTheReplyToACancelledCallIsStillDue(t *testing.T) {
	simulate(t, func(t *testing.T, box *fakeBox) {
		g := start(t, box.streaming())
		box.behave(behavior{answer: neverAnswer})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := g.Call(ctx, poll(1)); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		time.Sleep(replyTimeout)
		box.behave(behavior{})
		wantAnswer(t, g, poll(2))
		if relays := len(box.relays()); relays != 1 {
			t.Errorf("there were %d relays, want one for the broken stream", relays)
		}
	})
}

func TestCloseEndsACallInFlight(t *testing.T) {
	simulate(t, func(t *testing.T, box *fakeBox) {
		g := start(t, box.streaming())
		box.behave(behavior{answer: neverAnswer})
		time.AfterFunc(time.Minute, g.Close)
		began := time.Now()
		wantLost(t, g, slowPoll(1, time.Hour))
		wantElapsed(t, began, time.Minute)
	})
}
