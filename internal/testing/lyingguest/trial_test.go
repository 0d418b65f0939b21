package lyingguest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"go.uber.org/goleak"

	"paddock"
	"paddock/internal/frontend/api"
	"paddock/internal/guest/wire"
)

// restingHeap is the size of the heap before any test.
var restingHeap int64

func TestMain(m *testing.M) {
	restingHeap = liveHeap()
	goleak.VerifyTestMain(m)
}

const (
	// limit is what the calls here ask to have at most.
	limit = 8 << 20
	// maxHeap is what one of them may hold, with the scripted guest's own copies.
	maxHeap = 32 << 20
	// maxTime is on the simulated clock.
	maxTime = 30 * time.Minute
)

var chunk = make([]byte, wire.MaxChunk)

type call func(context.Context, *paddock.Box) error

func exec(c paddock.Command) call {
	return func(ctx context.Context, b *paddock.Box) error {
		c := c
		c.Args = []string{"true"}
		c.Timeout = time.Second
		c.OutputLimit = limit
		if c.Stdin != nil {
			c.Stdin = io.LimitReader(bytes.NewReader(chunk), 1<<18) // of no known length
		}
		_, err := b.Exec(ctx, c)
		return err
	}
}

// calls has every way to depend on a guest.
var calls = map[string]call{
	"exec":   exec(paddock.Command{}),
	"stream": exec(paddock.Command{Stdout: io.Discard}),
	"input":  exec(paddock.Command{Stdin: new(bytes.Reader)}),
	"user":   exec(paddock.Command{User: "agent"}),
	"read": func(ctx context.Context, b *paddock.Box) error {
		_, err := b.ReadFile(ctx, "file", paddock.ReadOptions{Limit: limit})
		return err
	},
	"write": func(ctx context.Context, b *paddock.Box) error {
		return b.WriteFile(ctx, "file", strings.NewReader("content"), paddock.WriteOptions{})
	},
	"read-tree": func(ctx context.Context, b *paddock.Box) error {
		return b.ReadTree(ctx, "tree", io.Discard, paddock.TreeOptions{})
	},
	"write-tree": func(ctx context.Context, b *paddock.Box) error {
		return b.WriteTree(ctx, "tree", bytes.NewReader(chunk[:1<<18]), paddock.TreeOptions{})
	},
}

// liveHeap counts what cannot be collected. Pools are emptied by the second collection.
func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// A gauge finds how far the heap grows.
type gauge struct{ peak atomic.Int64 }

// look is cheap unless the heap, with its garbage, is beyond the bound.
func (g *gauge) look() {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	if int64(stats.HeapAlloc)-restingHeap > maxHeap {
		g.peak.Store(max(g.peak.Load(), liveHeap()-restingHeap))
	}
}

// try makes a call on the simulated clock, which also fails a test that leaves a
// goroutine. It holds the host to its bounds, and returns the call's error.
func try(t *testing.T, b *Box, do call) error {
	t.Helper()
	return tryWithin(t, maxTime, maxHeap, b, do)
}

func tryWithin(t *testing.T, maxTime time.Duration, maxHeap int64, b *Box, do call) (err error) {
	t.Helper()
	g := new(gauge)
	script := b.Script
	b.Script = func(c *Call) {
		g.look()
		script(c)
	}
	synctest.Test(t, func(t *testing.T) {
		run, sandbox := b.Start(t, t.TempDir())
		ctx, cancel := context.WithCancelCause(t.Context())
		timer := time.AfterFunc(maxTime, func() { cancel(errors.New("the call took too long")) })
		defer timer.Stop()
		err = do(ctx, sandbox.Default())
		if ctx.Err() != nil {
			t.Error(context.Cause(ctx))
		}
		synctest.Wait()
		g.look()
		_ = run.Close()
		synctest.Wait()
		if b.Open.Load() != 0 {
			t.Errorf("the host still holds %d streams", b.Open.Load())
		}
	})
	if peak := g.peak.Load(); peak > maxHeap {
		t.Errorf("the host held %d MiB", peak>>20)
	}
	return err
}

// kind is what the plugin would make of err.
func kind(err error) string {
	if err == nil {
		return "success"
	}
	return api.ErrorOf(err).Kind
}

func want(t *testing.T, err error, wanted string) {
	t.Helper()
	if got := kind(err); got != wanted {
		t.Errorf("got %s (%.200v), want %s", got, err, wanted)
	}
	plain(t, err)
}

// plain checks that an error is one short line, which cannot drive a terminal.
func plain(t *testing.T, err error) {
	t.Helper()
	unprintable := func(r rune) bool { return r != '\t' && !unicode.IsPrint(r) }
	if err != nil && (len(err.Error()) > 4096 || strings.ContainsFunc(err.Error(), unprintable)) {
		t.Errorf("not fit to show: %.300q", err)
	}
}

// bothWays runs test with a stream, and with exchanges.
func bothWays(t *testing.T, test func(t *testing.T, polled bool)) {
	t.Run("stream", func(t *testing.T) { test(t, false) })
	t.Run("polled", func(t *testing.T) { test(t, true) })
}

// honest answers as if each command printed nothing and each file were empty.
func honest(c *Call) { c.Reply(wire.Reply{Done: true}) }

// The control: the calls can succeed, and the gauge sees memory that is held.
func TestAnHonestGuestIsBelieved(t *testing.T) {
	bothWays(t, func(t *testing.T, polled bool) {
		for _, do := range calls {
			want(t, try(t, &Box{Polled: polled, Script: honest}, do), "success")
		}
	})
	g := new(gauge)
	held := make([]byte, 2*maxHeap)
	g.look()
	if g.peak.Load() <= maxHeap {
		t.Errorf("the gauge saw %d bytes", g.peak.Load())
	}
	runtime.KeepAlive(held)
}
