//go:build linux || windows

package daemon

import (
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"paddock/internal/guest/process"
	"paddock/internal/guest/wire"
	"paddock/internal/util/ringbuf"
)

// A command is a process that the host asked for, and its result until the
// host releases it.
type command struct {
	child task
	// streams says that all output goes to the host as it comes. Otherwise only the tail is kept.
	streams bool
	// batch is how much streamed output is worth a reply before the command has ended.
	batch    int64
	terminal bool
	// files are the guest's ends of standard input, output and error. Each may be nil.
	files [3]*os.File

	mu      sync.Mutex
	changed chan struct{} // closed and replaced whenever the fields below change
	output  [2]*ringbuf.Buffer
	pumps   int // output streams not yet read to their end

	pending    []byte // input taken from the host and not yet written
	received   int64  // bytes of input taken so far
	inputEOF   bool
	lastSignal int64 // the sequence number of the latest signal

	stopTimer  func() // stops the timer that runs, if any: first for the timeout, then for late output
	ended      bool   // the first process is gone
	stopping   bool   // stop is ending processes, and does not hold the mutex
	timedOut   bool
	released   bool // the host is finished with the result
	outputCut  bool // output that is printed from now on is dropped
	code       int
	survivors  []uint32 // the processes that the last stop could not end
	attachment wire.Attachment
}

// A task is what runs for a command: a child, or a part of the guest.
type task interface {
	signal(syscall.Signal)
	release()
	terminate(outputs []*os.File) (survivors []uint32, attachment wire.Attachment)
}

func startCommand(s *spawner, r *wire.Request) (*command, error) {
	spec := &r.Command
	if len(spec.Args) == 0 {
		return nil, syscall.EINVAL
	}
	limit := outputLimit(spec)
	c := &command{
		streams:  spec.Keep <= 0,
		batch:    max(spec.Batch, 1),
		terminal: spec.Rows > 0,
		changed:  make(chan struct{}),
		output:   [2]*ringbuf.Buffer{ringbuf.New(limit), ringbuf.New(limit)},
		pending:  r.Data,
		received: int64(len(r.Data)),
		inputEOF: r.EOF,
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.startInternalLocked(r) {
		if err := c.startProcessLocked(s, r); err != nil {
			return c, c.failToStart(spec, err)
		}
	}
	if spec.Timeout > 0 {
		c.stopTimer = afterRunning(spec.Timeout, func() { c.stop(true) })
	}
	return c, nil
}

func (c *command) startProcessLocked(s *spawner, r *wire.Request) error {
	var files stdio
	var started child
	err := files.open(r, s)
	if err == nil {
		started, err = s.spawn(&r.Command, files.child, c.exited)
	}
	files.closeChild()
	if err != nil {
		files.closeParent()
		return err
	}
	c.child = &started
	c.files = files.parent
	if c.files[0] != nil {
		go c.feed(c.files[0])
	}
	for i, f := range c.files[1:] {
		if f != nil {
			c.pumps++
			go c.pump(f, c.output[i])
		}
	}
	return nil
}

// outputLimit returns how many bytes of each output stream the guest holds at most.
func outputLimit(spec *wire.Command) int {
	switch {
	case spec.Keep > 0:
		return int(spec.Keep)
	case spec.Batch > 0:
		return 2 * int(spec.Batch) // one batch fills while the other travels
	default:
		return wire.MaxChunk
	}
}

// failToStart turns err into the result that a shell would give. Two causes stay errors:
// a program that may not be run, as Inspect expects, and a lack of descriptors, which the host waits out.
func (c *command) failToStart(spec *wire.Command, err error) error {
	if dirErr := checkWorkDir(spec.Dir); dirErr != nil {
		c.endUnstarted(process.ExitCannotRun, "cannot change to the folder "+spec.Dir, dirErr)
		return nil
	}
	switch errorCode(err) {
	case wire.ErrnoDenied, wire.ErrnoTooManyFiles:
		return err
	case wire.ErrnoNotFound:
		c.endUnstarted(process.ExitNotFound, spec.Args[0], err)
	default:
		c.endUnstarted(process.ExitCannotRun, spec.Args[0], err)
	}
	return nil
}

// endUnstarted gives a command that never ran an exit code, and a line on standard error.
func (c *command) endUnstarted(code int, subject string, err error) {
	_, _ = c.output[1].Write([]byte(subject + ": " + err.Error() + "\n"))
	c.ended = true
	c.code = code
}

func (c *command) handle(r *wire.Request) *wire.Reply {
	switch r.Op {
	case wire.OpStart, wire.OpPoll:
		return c.poll(r)
	case wire.OpStop:
		c.stop(false)
		return c.poll(r)
	case wire.OpInput:
		return c.input(r)
	case wire.OpResize:
		c.resize(r.Command.Rows, r.Command.Cols)
	case wire.OpSignal:
		c.signal(r.Offset, syscall.Signal(r.Size))
	}
	return new(wire.Reply)
}

func (c *command) resize(rows, cols uint16) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended && c.terminal {
		resizeTerminal(c.files[1], rows, cols)
	}
}

// signal sends a signal to the command, unless its sequence number shows that the request is a repeat.
func (c *command) signal(sequence int64, signal syscall.Signal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended && sequence > c.lastSignal {
		c.lastSignal = sequence
		c.child.signal(signal)
	}
}

// notifyLocked wakes every caller of awaitLocked.
func (c *command) notifyLocked() {
	close(c.changed)
	c.changed = make(chan struct{})
}

// awaitLocked waits until ready returns true or expiry fires, and returns ready's last answer.
// It releases the mutex while it waits.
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

// poll drops the output that the host has acknowledged, waits for news, and returns the output that follows.
func (c *command) poll(r *wire.Request) *wire.Reply {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, out := range c.output {
		out.Discard(r.Offsets[i])
	}
	c.notifyLocked()
	ready := func() bool { return c.finishedLocked() || (c.streams && c.backlogLocked() >= c.batch) }
	if !c.awaitLocked(time.After(r.Wait), ready) {
		return &wire.Reply{Offsets: r.Offsets}
	}
	reply := &wire.Reply{
		Done:       c.finishedLocked() && c.backlogLocked() <= wire.MaxChunk,
		Code:       int64(c.code),
		TimedOut:   c.timedOut,
		PIDs:       c.survivors,
		Attachment: c.attachment,
	}
	for i, out := range c.output {
		reply.Offsets[i] = out.Start()
		reply.Output[i] = out.Peek(wire.MaxChunk)
	}
	return reply
}

// finishedLocked reports whether the command has ended and all its output has been collected.
func (c *command) finishedLocked() bool { return c.ended && !c.stopping && c.pumps == 0 }

// backlogLocked returns the number of unacknowledged bytes in the fuller of the two output streams.
func (c *command) backlogLocked() int64 {
	stdout, stderr := c.output[0], c.output[1]
	return max(stdout.End()-stdout.Start(), stderr.End()-stderr.Start())
}

// lateOutputTime is how long output is still collected after a command has exited, if a process
// that it started holds the pipes. That may be the "tee" through which a script logs.
const lateOutputTime = 2 * time.Second

// exited is called when the command's first process has exited.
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

// interrupt makes current and later reads and writes on f fail with a timeout. It does nothing if f is nil.
func interrupt(f *os.File) {
	if f != nil {
		_ = f.SetDeadline(time.Unix(1, 0))
	}
}

// killTimeout bounds the time spent on processes that fork as fast as they are killed.
const killTimeout = 8 * time.Second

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

	c.stopping = false
	c.survivors = survivors
	c.attachment = attachment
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
		*out = *ringbuf.New(1) // frees the output in place, since a pump may still point to the buffer
	}
	c.notifyLocked()
	return nil
}
