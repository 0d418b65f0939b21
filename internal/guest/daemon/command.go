//go:build linux || windows

package daemon

import (
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"paddock/internal/guest/wire"
	"paddock/internal/util/ringbuf"
)

// A command is a process that the host asked for, and its result until the
// host releases it.
type command struct {
	child    child
	streams  bool
	batch    int64 // how much streamed output is worth a reply before the command has ended
	terminal bool
	files    [3]*os.File

	mu      sync.Mutex
	changed chan struct{} // closed and replaced whenever the fields below change
	output  [2]*ringbuf.Buffer
	pumps   int // output streams not yet read to their end

	pending  []byte // input taken from the host and not yet written
	received int64
	inputEOF bool
	signals  int64

	stopTimer  func() // for the timeout and then for the late output, if one is running
	ended      bool
	stopping   bool
	timedOut   bool
	released   bool
	outputCut  bool
	code       int
	survivors  []uint32
	attachment wire.Attachment
}

func startCommand(s *spawner, r *wire.Request) (*command, error) {
	spec := &r.Command
	if len(spec.Args) == 0 {
		return nil, syscall.EINVAL
	}
	keep := int(spec.Keep)
	if keep <= 0 && spec.Batch > 0 {
		keep = 2 * int(spec.Batch) // one batch fills while the other travels
	} else if keep <= 0 {
		keep = wire.MaxChunk
	}
	c := &command{
		streams: spec.Keep <= 0, batch: max(spec.Batch, 1), terminal: spec.Rows > 0,
		changed: make(chan struct{}),
		output:  [2]*ringbuf.Buffer{ringbuf.New(keep), ringbuf.New(keep)},
		pending: r.Data, received: int64(len(r.Data)), inputEOF: r.EOF,
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var files stdio
	err := files.open(r, s)
	if err == nil {
		c.child, err = s.spawn(spec, files.child, c.exited)
	}
	files.closeChild()
	if err != nil {
		files.closeOurs()
		return c, c.failToStart(spec, err)
	}
	c.files = files.ours
	if c.files[0] != nil {
		go c.feed(c.files[0])
	}
	for i, f := range c.files[1:] {
		if f != nil {
			c.pumps++
			go c.pump(f, c.output[i])
		}
	}
	if spec.Timeout > 0 {
		c.stopTimer = afterRunning(spec.Timeout, func() { c.stop(true) })
	}
	return c, nil
}

// failToStart turns err into the result that a shell would give. Two causes stay errors:
// a program that may not be run, as Inspect expects, and a lack of descriptors, which the host waits out.
func (c *command) failToStart(spec *wire.Command, err error) error {
	subject, code := spec.Args[0], startFailureCode(err)
	if dirErr := checkFolder(spec.Dir); dirErr != nil {
		subject, code, err = "cannot change to the folder "+spec.Dir, 126, dirErr
	} else if errorName(err) == "EACCES" || errorName(err) == "EMFILE" {
		return err
	}
	_, _ = c.output[1].Write([]byte(subject + ": " + err.Error() + "\n"))
	c.ended, c.code = true, code
	return nil
}

// startFailureCode is what a shell reports for a program that it cannot run.
func startFailureCode(err error) int {
	if errorName(err) == "ENOENT" {
		return 127
	}
	return 126
}

func (c *command) handle(r *wire.Request) (*wire.Reply, error) {
	switch r.Op {
	case wire.OpStart, wire.OpPoll:
		return c.poll(r), nil
	case wire.OpStop:
		c.stop(false)
		return c.poll(r), nil
	case wire.OpInput:
		return c.input(r), nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.ended:
	case r.Op == wire.OpResize && c.terminal:
		resize(c.files[1], r.Command.Rows, r.Command.Cols)
	case r.Op == wire.OpSignal && r.Offset > c.signals:
		c.signals = r.Offset
		c.child.signal(syscall.Signal(r.Size))
	}
	return new(wire.Reply), nil
}

func (c *command) notifyLocked() {
	close(c.changed)
	c.changed = make(chan struct{})
}

// awaitLocked lets go of the mutex until ready, or until expiry fires.
func (c *command) awaitLocked(expiry <-chan time.Time, ready func() bool) bool {
	for !ready() {
		changed := c.changed
		c.mu.Unlock()
		select {
		case <-changed:
			c.mu.Lock()
		case <-expiry:
			c.mu.Lock()
			return ready()
		}
	}
	return true
}

func (c *command) poll(r *wire.Request) *wire.Reply {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, out := range c.output {
		out.Discard(r.Offsets[i])
	}
	c.notifyLocked()
	finished := func() bool { return c.ended && !c.stopping && c.pumps == 0 }
	held := func(i int) int64 { return c.output[i].End() - c.output[i].Start() }
	ready := func() bool { return finished() || c.streams && max(held(0), held(1)) >= c.batch }
	if !c.awaitLocked(time.After(r.Wait), ready) {
		return &wire.Reply{Offsets: r.Offsets}
	}
	reply := &wire.Reply{
		Done: finished() && max(held(0), held(1)) <= wire.MaxChunk,
		Code: int64(c.code), TimedOut: c.timedOut, PIDs: c.survivors, Attachment: c.attachment,
	}
	for i, out := range c.output {
		reply.Offsets[i], reply.Output[i] = out.Start(), out.Peek(wire.MaxChunk)
	}
	return reply
}

// lateOutputTime is how long output is still collected after a command has exited, if a process
// that it started holds the pipes. That may be the "tee" through which a script logs.
const lateOutputTime = 2 * time.Second

func (c *command) exited(code int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.code = code
	if c.stopping || c.ended {
		c.endLocked()
		return
	}
	c.child.release()
	c.endLocked()
	if c.pumps > 0 {
		c.stopTimer = afterRunning(lateOutputTime, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.cutOutputLocked()
		})
	}
}

// endLocked notes that the command's first process is gone, and stops feeding it.
func (c *command) endLocked() {
	if c.ended {
		return
	}
	c.ended = true
	c.stopTimerLocked()
	interrupt(c.files[0])
	c.notifyLocked()
}

func (c *command) stopTimerLocked() {
	if c.stopTimer != nil {
		c.stopTimer()
		c.stopTimer = nil
	}
}

// cutOutputLocked tells the pumps to collect only what has been printed so far.
func (c *command) cutOutputLocked() {
	if c.outputCut {
		return
	}
	c.outputCut = true
	c.stopTimerLocked()
	interrupt(c.files[1])
	interrupt(c.files[2])
}

// interrupt fails the reads and writes on f, if there is one.
func interrupt(f *os.File) {
	if f != nil {
		_ = f.SetDeadline(time.Unix(1, 0))
	}
}

// killTime bounds the hunt for processes that fork as fast as they are killed.
const killTime = 8 * time.Second

// stop ends what the command started, other than daemons, unless the command has exited
// by itself. If processes were out of reach at the last stop, it looks again.
func (c *command) stop(timedOut bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopping {
		return
	}
	if c.ended && len(c.survivors) == 0 {
		if !timedOut {
			c.cutOutputLocked()
		}
		return
	}
	c.stopping = true
	c.timedOut = c.timedOut || timedOut
	outputs := slices.DeleteFunc(slices.Clone(c.files[1:]), func(f *os.File) bool { return f == nil })

	c.mu.Unlock()
	survivors, attachment := c.child.terminate(outputs)
	c.mu.Lock()

	c.stopping, c.survivors, c.attachment = false, survivors, attachment
	c.child.release()
	c.endLocked()
	c.cutOutputLocked()
	c.notifyLocked()
}

// Close forgets the result, and stops the command if it still runs.
func (c *command) Close() error {
	c.stop(false)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.released = true
	for _, out := range c.output {
		*out = *ringbuf.New(1)
	}
	c.notifyLocked()
	return nil
}
