package lyingguest

import (
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"paddock"
	"paddock/internal/backendkit/container"
	"paddock/internal/frontend/api"
	"paddock/internal/guest/wire"
	"paddock/spec"
)

// Under a stated limit on memory the host keeps the output's tail, so other bounds apply.
func TestLiesAboutOutputThatTheHostKeeps(t *testing.T) {
	for name, script := range map[string]func(*Call){
		"endless output": after(time.Second, wire.Reply{Output: out(chunk)}),
		"crumbs":         after(0, wire.Reply{Output: out(chunk[:1])}),
		"a gap":          after(0, wire.Reply{Done: true, Output: out(chunk[:1]), Offsets: [2]int64{1}}),
	} {
		t.Run(name, func(t *testing.T) {
			want(t, try(t, &Box{Script: script, Limits: spec.Limits{Memory: 128 << 20}}, calls["exec"]), api.KindUnavailable)
		})
	}
}

func TestAGuestGainsFewTasksByLying(t *testing.T) {
	for claimed, exempted := range map[uint32]int64{7: 14, math.MaxUint32: container.GuestRoom} {
		b := &Box{Limits: spec.Limits{Processes: 32}, Script: func(c *Call) {
			c.Reply(wire.Reply{Done: true, Tasks: claimed, InitTasks: claimed})
		}}
		want(t, try(t, b, calls["exec"]), "success")
		if got := b.Exempted.Load(); got != exempted {
			t.Errorf("after a claim of %d: %d tasks are exempt, want %d", claimed, got, exempted)
		}
	}
}

func TestOnlyTheRuntimeCanSayThatABoxIsFrozen(t *testing.T) {
	for frozen, kind := range map[bool]string{false: api.KindUnavailable, true: api.KindFault} {
		b := new(Box)
		b.Script = func(c *Call) {
			b.Frozen.Store(frozen)
			c.Hang()
		}
		want(t, try(t, b, calls["exec"]), kind)
	}
}

func TestAScorerGetsAResultFromAGuestThatLies(t *testing.T) {
	bothWays(t, func(t *testing.T, polled bool) {
		for code, script := range map[int]func(*Call){
			126: func(c *Call) { c.Hang() },
			137: after(0, wire.Reply{}),
		} {
			want(t, try(t, &Box{Polled: polled, Script: script}, func(ctx context.Context, b *paddock.Box) error {
				result, err := b.Exec(ctx, paddock.Command{Args: []string{"true"}, Scoring: true})
				if err == nil && result.ExitCode != code {
					t.Errorf("got the code %d, want %d", result.ExitCode, code)
				}
				return err
			}), "success")
		}
	})
}

func TestACallThatWaitsForARestoreCanBeCancelled(t *testing.T) {
	b := &Box{Script: honest}
	want(t, try(t, b, func(ctx context.Context, box *paddock.Box) error {
		b.Restoring = make(chan struct{})
		if err := box.Snapshot(ctx, "saved"); err != nil {
			return err
		}
		restored := make(chan error)
		go func() { restored <- box.Restore(ctx, "saved") }()
		synctest.Wait()
		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if err := calls["exec"](short, box); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("during the restore: got %v", err)
		}
		close(b.Restoring)
		return errors.Join(<-restored, calls["exec"](ctx, box))
	}), "success")
}
