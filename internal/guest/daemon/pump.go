//go:build linux || windows

package daemon

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"paddock/internal/guest/wire"
	"paddock/internal/util/ringbuf"
)

const pumpSize = 64 << 10

var pumpBuffers = sync.Pool{New: func() any { return new([pumpSize]byte) }}

// terminalLinger is how long output may still trickle out of a terminal that
// something holds open after its command's output was cut.
const terminalLinger = 100 * time.Millisecond

// pump collects what is printed to f until f is closed or the command's output is
// cut. What background processes print afterwards is read and dropped, so that
// they neither block nor die of a broken pipe.
func (c *command) pump(f *os.File, out *ringbuf.Buffer) {
	defer f.Close()
	buf := pumpBuffers.Get().(*[pumpSize]byte)
	defer pumpBuffers.Put(buf)

	held := errors.Is(c.collect(f, out, buf[:]), os.ErrDeadlineExceeded)
	if held && c.terminal {
		_ = f.SetReadDeadline(time.Now().Add(terminalLinger))
		_ = c.collect(f, out, buf[:])
	} else if held {
		_ = f.SetReadDeadline(time.Time{})
		_ = c.collect(io.LimitReader(f, unread(f)), out, buf[:])
	}
	c.mu.Lock()
	c.pumps--
	if c.pumps == 0 && c.ended {
		c.stopTimerLocked()
	}
	c.notifyLocked()
	c.mu.Unlock()

	for held && !c.terminal {
		_, err := f.Read(buf[:])
		held = err == nil
	}
}

func (c *command) collect(r io.Reader, out *ringbuf.Buffer, buf []byte) error {
	for {
		n, err := r.Read(buf)
		if err != nil {
			return err
		}
		c.mu.Lock()
		if c.streams {
			c.awaitLocked(nil, func() bool { return c.released || out.Room() >= n })
		}
		_, _ = out.Write(buf[:n])
		if c.streams {
			c.notifyLocked()
		}
		c.mu.Unlock()
	}
}

// feed writes the host's input to f. Input that the command does not want is dropped.
func (c *command) feed(f *os.File) {
	defer f.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		c.awaitLocked(nil, func() bool { return c.ended || c.inputEOF || len(c.pending) > 0 })
		data := c.pending
		if c.ended || len(data) == 0 {
			break
		}
		c.mu.Unlock()
		_, _ = f.Write(data)
		c.mu.Lock()
		c.pending = nil
		c.notifyLocked()
	}
	if c.terminal && !c.ended {
		// A terminal has no end of its own; this is Ctrl-D.
		c.mu.Unlock()
		_, _ = f.Write([]byte{4})
		c.mu.Lock()
	}
}

func (c *command) input(r *wire.Request) *wire.Reply {
	c.mu.Lock()
	defer c.mu.Unlock()
	repeat := func() bool { return c.ended || c.inputEOF || r.Offset != c.received }
	if !c.awaitLocked(time.After(r.Wait), func() bool { return repeat() || len(c.pending) == 0 }) {
		return new(wire.Reply)
	}
	if !repeat() {
		c.pending, c.inputEOF = r.Data, r.EOF
		c.received += int64(len(r.Data))
		c.notifyLocked()
	}
	return &wire.Reply{Done: true}
}
