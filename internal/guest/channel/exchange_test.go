package channel

import (
	"context"
	"errors"
	"reflect"
	"testing"
	"time"

	"paddock/internal/guest/wire"
)

func TestALostReplyIsAskedForAgain(t *testing.T) {
	for name, lose := range map[string]func(whole []byte) ([]byte, error){
		"an error of the runtime": func([]byte) ([]byte, error) { return nil, errRuntimeDown },
		"no output":               func([]byte) ([]byte, error) { return nil, nil },
		"only the status":         func(whole []byte) ([]byte, error) { return whole[:1], nil },
		"output cut short":        func(whole []byte) ([]byte, error) { return whole[:len(whole)-1], nil },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, box *fakeBox) {
				g := start(t, box.polled())
				box.behave(behavior{output: func(key *wire.Key, tag uint64, r *wire.Request) ([]byte, error) {
					whole := sealed(key, tag, echo(r))
					if len(box.received()) <= 2 {
						return lose(whole)
					}
					return whole, nil
				}})
				g.Release(9)
				wantAnswer(t, g, &wire.Request{Op: wire.OpStart, ID: 1, Data: []byte("input")})
				if got := box.received(); len(got) != 3 || !reflect.DeepEqual(got[0], got[2]) {
					t.Errorf("the guest received %+v, want the same request three times", got)
				}
			})
		})
	}
}

func TestAReplyThatIsNotSealedForThisRequestLosesTheGuest(t *testing.T) {
	for name, forge := range map[string]func(key *wire.Key, tag uint64) []byte{
		"another key": func(_ *wire.Key, tag uint64) []byte {
			other := wire.NewKey()
			return sealed(&other, tag, new(wire.Reply))
		},
		"an earlier reply": func(key *wire.Key, tag uint64) []byte { return sealed(key, tag-1, new(wire.Reply)) },
		"a changed byte": func(key *wire.Key, tag uint64) []byte {
			output := sealed(key, tag, &wire.Reply{Output: [2][]byte{make([]byte, 1000)}})
			output[len(output)/2]++
			return output
		},
		"too large": func(key *wire.Key, tag uint64) []byte {
			return sealed(key, tag, &wire.Reply{Output: [2][]byte{make([]byte, wire.MaxReply)}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, box *fakeBox) {
				g := start(t, box.polled())
				box.behave(behavior{output: func(key *wire.Key, tag uint64, _ *wire.Request) ([]byte, error) {
					return forge(key, tag), nil
				}})
				wantLost(t, g, poll(1))
				box.behave(behavior{})
				if _, err := g.Call(t.Context(), poll(2)); !errors.Is(err, ErrAbsent) || len(box.received()) != 1 {
					t.Errorf("the next call got %v, and the guest received %+v", err, box.received())
				}
			})
		})
	}
}

// A caller may send a request that failed with ErrAbsent to a new guest, so no guest may have run it.
func TestOnlyARequestThatNoGuestSawIsAbsent(t *testing.T) {
	simulate(t, func(t *testing.T, box *fakeBox) {
		g := start(t, box.polled())
		box.setKey(wire.NewKey()) // nothing listens at the guest's name any more
		if _, err := g.Call(t.Context(), poll(1)); !errors.Is(err, ErrAbsent) {
			t.Errorf("got %v, want ErrAbsent", err)
		}

		g = start(t, box.polled())
		box.behave(behavior{output: func(*wire.Key, uint64, *wire.Request) ([]byte, error) {
			box.setKey(wire.NewKey()) // the guest dies after it has acted
			return nil, errRuntimeDown
		}})
		wantLost(t, g, poll(1))
	})
}

func TestAReplyThatComesAfterCloseIsDropped(t *testing.T) {
	simulate(t, func(t *testing.T, box *fakeBox) {
		g := start(t, box.polled())
		box.behave(behavior{output: func(key *wire.Key, tag uint64, r *wire.Request) ([]byte, error) {
			g.Close()
			return sealed(key, tag, echo(r)), nil
		}})
		wantLost(t, g, poll(1))
	})
}

// slowLaunch is a runtime that takes this long to run the guest program.
func slowLaunch(d time.Duration) behavior {
	return behavior{launch: func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}}
}

func TestALargeRequestGetsTimeToTravel(t *testing.T) {
	simulate(t, func(t *testing.T, box *fakeBox) {
		g := start(t, box.polled())
		box.behave(slowLaunch(90 * time.Second))
		wantAnswer(t, g, &wire.Request{Op: wire.OpWrite, ID: 1, Data: make([]byte, 2<<20)})
		if _, err := g.Call(t.Context(), poll(2)); err == nil || errors.Is(err, ErrLost) {
			t.Errorf("a small request that took as long got %v, want the runtime's error", err)
		}
	})
}

func TestACancelledExchangeKeepsTheGuest(t *testing.T) {
	simulate(t, func(t *testing.T, box *fakeBox) {
		g := start(t, box.polled())
		box.behave(slowLaunch(10 * time.Second))
		cause := errors.New("the caller left")
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, cause)
		defer cancel()
		if _, err := g.Call(ctx, poll(1)); !errors.Is(err, cause) {
			t.Errorf("got %v, want the context's cause", err)
		}
		wantAnswer(t, g, poll(2))
	})
}
