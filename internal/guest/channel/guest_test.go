package channel

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"paddock/backend"
	"paddock/internal/guest/passwd"
	"paddock/internal/guest/wire"
)

func TestStartRecordsTheHello(t *testing.T) {
	onBothTransports(t, func(t *testing.T, box *fakeBox, runtime Runtime) {
		g := start(t, runtime)
		if g.User.Home != "/root" || g.Tasks != 5 || g.InitTasks != 3 {
			t.Errorf("got the user %+v, %d tasks and %d of init's", g.User, g.Tasks, g.InitTasks)
		}
		box.behave(behavior{hello: func(r *wire.Reply) { r.User.Home = strings.Repeat("x", passwd.MaxHome+1) }})
		if home := start(t, runtime).User.Home; home != "/" {
			t.Errorf("an overlong home became %.20q", home)
		}
	})
}

func TestStartRefusesAMalformedHello(t *testing.T) {
	onBothTransports(t, func(t *testing.T, box *fakeBox, runtime Runtime) {
		for name, change := range map[string]func(*wire.Reply){
			"another version": func(r *wire.Reply) { r.Code++ },
			"no process id":   func(r *wire.Reply) { r.PIDs = nil },
			"two process ids": func(r *wire.Reply) { r.PIDs = []uint32{1, 2} },
		} {
			box.behave(behavior{hello: change})
			if _, err := Start(t.Context(), runtime); !errors.Is(err, ErrLost) && !errors.Is(err, wire.ErrMalformed) {
				t.Errorf("%s: got %v", name, err)
			}
		}
	})
}

func TestStartWaitsOutAShortOutage(t *testing.T) {
	onBothTransports(t, func(t *testing.T, box *fakeBox, runtime Runtime) {
		back := time.Now().Add(defaultOutage / 2)
		box.behave(behavior{launch: func(context.Context) error {
			if time.Now().Before(back) {
				return errRuntimeDown
			}
			return nil
		}})
		wantAnswer(t, start(t, runtime), poll(1))
	})
}

func TestALongOutageIsNotBlamedOnTheGuest(t *testing.T) {
	onBothTransports(t, func(t *testing.T, box *fakeBox, runtime Runtime) {
		runtime.Outage = 5 * time.Minute
		g := start(t, runtime)
		box.behave(behavior{launch: func(context.Context) error { return errRuntimeDown }})
		box.breakStreams()
		g.Release(7)
		began := time.Now()
		if _, err := g.Call(t.Context(), poll(1)); !errors.Is(err, errRuntimeDown) || errors.Is(err, ErrLost) {
			t.Errorf("got %v, want the runtime's error", err)
		}
		wantElapsed(t, began, runtime.Outage)

		box.behave(behavior{})
		wantAnswer(t, g, poll(2))
		if got := box.received(); len(got) != 1 || !slices.Equal(got[0].Release, []uint64{7}) {
			t.Errorf("the release did not outlast the failed call: %+v", got)
		}
	})
}

func TestABoxThatObstructsTheRuntimeLosesItsGuest(t *testing.T) {
	onBothTransports(t, func(t *testing.T, box *fakeBox, runtime Runtime) {
		g := start(t, runtime)
		box.behave(behavior{launch: func(context.Context) error { return backend.ErrObstructed }})
		box.breakStreams()
		if _, err := g.Call(t.Context(), poll(1)); !errors.Is(err, ErrLost) || !errors.Is(err, backend.ErrObstructed) {
			t.Errorf("got %v, want ErrLost with its cause", err)
		}
	})
}

func TestAReleaseTravelsOnceWithTheNextRequest(t *testing.T) {
	onBothTransports(t, func(t *testing.T, box *fakeBox, runtime Runtime) {
		g := start(t, runtime)
		g.Release(g.NewID())
		g.Release(g.NewID())
		wantAnswer(t, g, poll(3))
		wantAnswer(t, g, poll(4))
		got := box.received()
		if len(got) != 2 || !slices.Equal(got[0].Release, []uint64{1, 2}) || len(got[1].Release) != 0 {
			t.Errorf("the guest received %+v", got)
		}
	})
}

func TestAnsweredSeesEachReply(t *testing.T) {
	onBothTransports(t, func(t *testing.T, _ *fakeBox, runtime Runtime) {
		var last int64
		runtime.Answered = func(r *wire.Reply) { last = r.Code }
		wantAnswer(t, start(t, runtime), poll(9))
		if last != 9 {
			t.Errorf("the last reply that it saw had the code %d", last)
		}
	})
}

func TestCheckAsksNothingOfAConnectedOrClosedGuest(t *testing.T) {
	onBothTransports(t, func(t *testing.T, box *fakeBox, runtime Runtime) {
		g := start(t, runtime)
		if err := g.Check(t.Context()); err != nil {
			t.Errorf("a healthy guest gave %v", err)
		}
		g.Close()
		if err := g.Check(t.Context()); !errors.Is(err, ErrLost) {
			t.Errorf("a closed guest gave %v", err)
		}
		if got := box.received(); len(got) != 0 {
			t.Errorf("the guest received %+v", got)
		}
	})
}

func TestABusyMachineExcusesSilenceForAWhile(t *testing.T) {
	for name, c := range map[string]struct {
		starved bool
		silence time.Duration
		want    error
	}{
		"an idle machine":         {starved: false, silence: 3 * time.Minute, want: ErrLost},
		"a busy machine":          {starved: true, silence: 3 * time.Minute, want: nil},
		"a machine busy for ever": {starved: true, silence: maxStarvation + time.Minute, want: ErrLost},
	} {
		simulate(t, func(t *testing.T, box *fakeBox) {
			runtime := box.streaming()
			runtime.Starved = func() bool { return c.starved }
			g := start(t, runtime)
			wakes := time.Now().Add(c.silence)
			box.behave(behavior{answer: func(conn *fakeConn, tag uint64, r *wire.Request) {
				if time.Now().After(wakes) {
					conn.reply(tag, echo(r))
				}
			}})
			if _, err := g.Call(t.Context(), poll(1)); !errors.Is(err, c.want) {
				t.Errorf("%s: got %v, want %v", name, err, c.want)
			}
		})
	}
}
