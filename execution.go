package paddock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"paddock/internal/guest/output"
	"paddock/internal/guest/wire"
	"paddock/internal/util/ringbuf"
)

const (
	// pollTime is how long the guest may hold a request while a command runs.
	pollTime = 2 * time.Second
	// overtime is how long past its timeout a guest may claim that a command still runs.
	// It leaves room for the time in which the box was frozen.
	overtime = wire.MaxFrozenTime + 30*time.Second
	// stallTime is how long a copy may go without taking input or giving a chunk of output.
	stallTime = 10 * time.Minute
	// longestPoll is the most that one reply counts towards those. The rest may have been an outage.
	longestPoll = time.Minute
	// maxOffset is beyond any real output, and leaves room to add to it.
	maxOffset = 1 << 60
)

var errStalled = &UnavailableError{Reason: "the copy was given up: the sandbox has all but stopped taking or sending data"}

// An execution follows one command from its start to its result.
type execution struct {
	box     *Box
	command *Command
	guest   delegate
	id      uint64
	streams bool
	limit   int

	// batch is the command's wire.Command.Batch. If it is set, the host cuts the output to the limit.
	batch int64

	offsets [2]int64
	tails   [2]*ringbuf.Buffer // the output, unless it streams
	skipped [2]int64           // what the guest dropped before the start of each tail
	// fed is set when the guest has taken input, and starved while the caller has none.
	fed, starved atomic.Bool
}

func (b *Box) newExecution(c *Command) *execution {
	limit := cmp.Or(c.OutputLimit, DefaultOutputLimit)
	return &execution{
		box: b, command: c, limit: limit, streams: c.Stdout != nil || c.Stderr != nil,
		tails: [2]*ringbuf.Buffer{ringbuf.New(limit), ringbuf.New(limit)},
	}
}

// output returns what has been kept of standard output (0) or standard error (1).
func (e *execution) output(stream int) Output {
	tail := e.tails[stream]
	if tail.End() == 0 {
		return Output{}
	}
	return output.New(tail.Bytes(), e.skipped[stream]+tail.Start(), e.limit)
}

// failed makes the result of a command that has none of its own.
func (e *execution) failed(code int, why string) (*Result, error) {
	err := e.take(&wire.Reply{Output: [2][]byte{1: []byte(why + "\n")}})
	return &Result{ExitCode: code, Stderr: e.output(1)}, err
}

// attempt sends the command under a new id, and follows it to its end.
func (e *execution) attempt(ctx context.Context, start *wire.Request) (*Result, error) {
	e.id = e.guest.NewID()
	start.ID = e.id
	defer e.release(ctx)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	c := e.command
	talks := !start.EOF || c.Signals != nil || c.Resize != nil
	if talks {
		start.Wait = 0
	}
	reply, err := e.box.call(ctx, e.guest, start)
	switch {
	case errors.Is(err, errGuestAbsent):
		return nil, err
	case err == nil && reply.Errno == "EMFILE":
		return nil, errNoDescriptors
	case err == nil && reply.Errno != "":
		return nil, refused("exec", c.Args[0], reply)
	}
	if err == nil && talks {
		if !start.EOF {
			go e.feed(ctx, cancel)
		}
		go e.control(ctx)
	}
	if err == nil {
		reply, err = e.follow(ctx, reply)
	}
	if err != nil {
		if errors.Is(err, errGuestAbsent) {
			err = e.box.unlessEnding(ctx, errGuestLost) // the command itself did reach the guest
		}
		e.abandon(ctx, start.Command.Mark, err)
		return nil, err
	}
	if reply.TimedOut && c.Timeout > 0 {
		e.endSurvivors(ctx, start.Command.Mark, reply)
		return nil, &TimeoutError{After: c.Timeout, Stdout: e.output(0), Stderr: e.output(1)}
	}
	if !e.box.config.Windows {
		reply.Code &= 0xff
	}
	return &Result{ExitCode: int(uint32(reply.Code)), Stdout: e.output(0), Stderr: e.output(1)}, nil
}

// follow collects output until the reply that ends the command.
func (e *execution) follow(ctx context.Context, reply *wire.Reply) (*wire.Reply, error) {
	// Only waiting for the guest counts: a command may be late through its reader's fault.
	var waited, movedAt time.Duration
	for moved := int64(0); ; {
		if err := e.take(reply); err != nil || reply.Done {
			return reply, err
		}
		if timeout := e.command.Timeout; timeout > 0 && waited-overtime > timeout {
			return nil, reject(e.guest)
		}
		if e.fed.Swap(false) || e.starved.Load() || e.offsets[0]-moved >= wire.MaxChunk {
			moved, movedAt = e.offsets[0], waited
		} else if e.command.copies && waited-movedAt > stallTime {
			return nil, errStalled
		}
		asked := time.Now()
		var err error
		reply, err = e.box.call(ctx, e.guest, &wire.Request{Op: wire.OpPoll, ID: e.id, Offsets: e.offsets, Wait: pollTime})
		if err != nil {
			return nil, err
		}
		waited += min(time.Since(asked), longestPoll)
		// Only a guest that lies answers early with nothing, or sends
		// output that it was to gather in crumbs. Either would keep the host busy.
		size := len(reply.Output[0]) + len(reply.Output[1])
		early := size == 0 && time.Since(asked) < pollTime/4
		crumbs := !e.streams && size > 0 && size < cmp.Or(int(e.batch), wire.MaxChunk)
		if !reply.Done && (early || crumbs) {
			return nil, reject(e.guest)
		}
	}
}

func (e *execution) take(reply *wire.Reply) error {
	if reply.Errno != "" {
		return reject(e.guest)
	}
	for i, data := range reply.Output {
		skipped := reply.Offsets[i] - e.offsets[i]
		if len(data) == 0 {
			continue
		}
		guestCuts := !e.streams && e.batch == 0
		if reply.Offsets[i] < e.offsets[i] || reply.Offsets[i] > maxOffset || skipped > 0 && (!guestCuts || e.offsets[i] > 0) {
			return reject(e.guest)
		}
		e.offsets[i] += skipped + int64(len(data))
		if !e.streams {
			if guestCuts && len(data) > e.tails[i].Room() && e.id != 0 {
				return reject(e.guest)
			}
			e.skipped[i] += skipped
			_, _ = e.tails[i].Write(data)
		} else if w := [2]io.Writer{e.command.Stdout, e.command.Stderr}[i]; w != nil {
			if _, err := w.Write(data); err != nil {
				return fmt.Errorf("writing the command's output: %w", err)
			}
		}
	}
	return nil
}

// feed sends standard input. Input that cannot be read or delivered fails the
// command, which must not mistake a part for the whole.
func (e *execution) feed(ctx context.Context, fail context.CancelCauseFunc) {
	size := 64 << 10
	if _, atHand := e.command.Stdin.(interface{ Len() int }); atHand {
		size = e.box.chunkSize()
	}
	buf := make([]byte, size)
	for offset, ended := int64(0), false; !ended; {
		e.starved.Store(true)
		n, err := e.command.Stdin.Read(buf)
		e.starved.Store(false)
		if ended = errors.Is(err, io.EOF); err != nil && !ended {
			fail(fmt.Errorf("reading the command's input: %w", err))
			return
		}
		for taken := n == 0 && !ended; !taken; {
			asked := time.Now()
			reply, err := e.box.call(ctx, e.guest, &wire.Request{Op: wire.OpInput, ID: e.id, Offset: offset, Data: buf[:n], EOF: ended, Wait: pollTime})
			if err == nil && ctx.Err() == nil && !reply.Done && time.Since(asked) < pollTime/4 {
				err = reject(e.guest)
			}
			if err != nil || ctx.Err() != nil {
				fail(err)
				return
			}
			taken = reply.Done
		}
		offset += int64(n)
		e.fed.Store(true)
	}
}

// control passes on signals and terminal sizes. If that fails, so does follow.
func (e *execution) control(ctx context.Context) {
	signals, sizes := e.command.Signals, e.command.Resize
	for count := int64(0); ; {
		r, open := &wire.Request{ID: e.id}, false
		select {
		case <-ctx.Done():
			return
		case signal, ok := <-signals:
			if count++; !ok {
				signals = nil
			}
			r.Op, r.Size, r.Offset, open = wire.OpSignal, int64(signal), count, ok
		case size, ok := <-sizes:
			if !ok {
				sizes = nil
			}
			r.Op, r.Command.Rows, r.Command.Cols, open = wire.OpResize, size.Rows, size.Cols, ok
		}
		if open {
			_, _ = e.box.call(ctx, e.guest, r)
		}
	}
}

// abandon ends the processes of a command whose result nobody will collect.
func (e *execution) abandon(ctx context.Context, mark uint32, cause error) {
	if _, fault := errors.AsType[*FaultError](cause); fault && ctx.Err() == nil || e.box.life.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
	defer cancel()
	if !errors.Is(cause, errGuestLost) {
		// If the start is still on its way, this uses up its id, and it never runs.
		if reply, err := e.stop(ctx); err == nil {
			e.endSurvivors(ctx, mark, reply)
			return
		}
	}
	// Without the command's guest, daemons cannot be told from the rest.
	e.box.sweep(ctx, mark, new(wire.Reply))
}

func (e *execution) stop(ctx context.Context) (*wire.Reply, error) {
	return e.box.call(ctx, e.guest, &wire.Request{Op: wire.OpStop, ID: e.id, Offsets: e.offsets, Wait: 2 * wire.KillGrace})
}

// endSurvivors ends the processes that the command's guest reported as out of its reach.
func (e *execution) endSurvivors(ctx context.Context, mark uint32, stopped *wire.Reply) {
	if len(stopped.PIDs) == 0 {
		return
	}
	e.box.sweep(ctx, mark, stopped)
	// Only now can the command's guest see whether a process that it cannot look into holds the output.
	if again, err := e.stop(ctx); err == nil && len(again.PIDs) > 0 {
		e.box.sweep(ctx, mark, again)
	}
}

// sweep ends what a command's own guest could not: processes that changed user, as
// under sudo, or whose guest is gone. Stopped is that guest's reply, or empty.
func (b *Box) sweep(ctx context.Context, mark uint32, stopped *wire.Reply) {
	// The box's own user may reach what a root without CAP_KILL cannot.
	for _, find := range []func(context.Context) (delegate, error){
		b.strongestGuest,
		func(ctx context.Context) (delegate, error) { return b.guestFor(ctx, "") },
	} {
		var reply *wire.Reply
		err := afresh(func() error {
			g, err := find(ctx)
			if err == nil {
				reply, err = b.call(ctx, g, &wire.Request{
					Op: wire.OpSweep, Command: wire.Command{Mark: mark}, Wait: 5 * wire.KillGrace,
					PIDs: stopped.PIDs, Attachment: stopped.Attachment,
				})
			}
			return err
		})
		if err != nil || len(reply.PIDs) == 0 {
			return
		}
	}
}

// release lets the guest forget the command: with the next request, or at once
// if its output takes real memory there.
func (e *execution) release(ctx context.Context) {
	e.guest.Release(e.id)
	if e.batch == 0 && e.tails[0].End()+e.tails[1].End() > wire.MaxChunk {
		_, _ = e.box.call(ctx, e.guest, &wire.Request{Op: wire.OpRelease})
	}
}
