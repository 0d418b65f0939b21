//go:build linux || windows

package daemon

import (
	"errors"
	"io"
	"os"
	"time"

	"paddock/internal/guest/wire"
	"paddock/internal/util/ringbuf"
)

// controlD ends the input of a terminal, which cannot be half closed.
const controlD = 4

// terminalLinger is how long output may still trickle out of a terminal that
// something holds open after its command's output was cut.
const terminalLinger = 100 * time.Millisecond

// pump collects what is printed to f until f is closed or the command's output is
// cut. What background processes print afterwards is read and dropped, so that
// they neither block nor die of a broken pipe.
func (c *command) pump(f *os.File, out *ringbuf.Buffer) {
	defer f.Close()
	buf := smallBuffers.Get().(*smallBuffer)
	defer smallBuffers.Put(buf)

	err := c.collect(f, out, buf[:])
	cut := errors.Is(err, os.ErrDeadlineExceeded)
	if cut {
		c.collectRemainder(f, out, buf[:])
	}
	c.pumpDone()
	if cut && !c.terminal {
		discard(f, buf[:])
	}
}

// collectRemainder collects what had been printed, but not yet read, when the output was cut.
func (c *command) collectRemainder(f *os.File, out *ringbuf.Buffer, buf []byte) {
	if c.terminal {
		_ = f.SetReadDeadline(time.Now().Add(terminalLinger))
		_ = c.collect(f, out, buf)
		return
	}
	_ = f.SetReadDeadline(time.Time{})
	_ = c.collect(io.LimitReader(f, unreadBytes(f)), out, buf)
}

func (c *command) pumpDone() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pumps--
	if c.pumps == 0 && c.ended {
		c.stopTimerLocked()
	}
	c.notifyLocked()
}

// discard reads r until it fails.
func discard(r io.Reader, buf []byte) {
	for {
		if _, err := r.Read(buf); err != nil {
			return
		}
	}
}

// collect copies r to out until r fails. A streaming command waits for room, and any other drops its oldest output.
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
		c.mu.Unlock()
		_, _ = f.Write([]byte{controlD})
		c.mu.Lock()
	}
}

// input takes the next piece of input, once the last one has been written.
// A repeated piece, or one that comes too late, is acknowledged and dropped.
func (c *command) input(r *wire.Request) *wire.Reply {
	c.mu.Lock()
	defer c.mu.Unlock()
	unwanted := func() bool { return c.ended || c.inputEOF || r.Offset != c.received }
	if !c.awaitLocked(time.After(r.Wait), func() bool { return unwanted() || len(c.pending) == 0 }) {
		return new(wire.Reply)
	}
	if !unwanted() {
		c.pending = r.Data
		c.inputEOF = r.EOF
		c.received += int64(len(r.Data))
		c.notifyLocked()
	}
	return &wire.Reply{Done: true}
}
