package client

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"paddock/internal/guest/wire"
	"paddock/internal/run/fault"
)

const (
	// pollTime is how long the guest may hold a request while a command runs.
	pollTime = 2 * time.Second
	// earlyReply is sooner than an honest guest answers such a request when it has nothing to say.
	earlyReply = pollTime / 4
	// overtime is how long past its timeout a guest may claim that a command still runs.
	// It leaves room for the time in which the box was frozen.
	overtime = wire.MaxFrozenTime + 30*time.Second
	// stallTime is how long a copy may go without taking input or giving a chunk of output.
	stallTime = 10 * time.Minute
	// longestPoll is the most that one reply counts towards overtime and stallTime. The rest may have been an outage.
	longestPoll = time.Minute
	// maxOffset is beyond any real output, and leaves room to add to it.
	maxOffset = 1 << 60
)

// errNoDescriptors means that a command did not start, since the guest has too many files open.
var errNoDescriptors = errors.New("too many open files")

// An execution follows one command from its start to its result.
type execution struct {
	client  *Client
	command *Command
	session session
	id      uint64

	// batch is the command's wire.Command.Batch. If it is set, the host cuts the output to the limit.
	batch     int64
	offsets   [2]int64
	collected *collector

	// inputTaken is set when the guest has taken input, and awaitingInput while the caller has none to give.
	inputTaken, awaitingInput atomic.Bool
}

// guestKeepsTail reports whether the guest, and not the host, cuts the output to the limit.
func (e *execution) guestKeepsTail() bool { return !e.command.streams() && e.batch == 0 }

func (e *execution) call(ctx context.Context, request *wire.Request) (*wire.Reply, error) {
	return e.client.call(ctx, e.session, request)
}

// run runs the command. If the box's other commands hold all the guest's file
// descriptors, it waits for one of them to end.
func (e *execution) run(ctx context.Context, start *wire.Request) (*Result, error) {
	queue := &e.client.starts
	for {
		attempt := queue.enter()
		request := *start
		result, err := e.attempt(ctx, &request)
		if !errors.Is(err, errNoDescriptors) {
			queue.leave()
			return result, err
		}
		again := queue.wait(ctx, attempt)
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if !again {
			return e.command.Fail(ExitNotStarted, e.command.Args[0]+": "+err.Error())
		}
	}
}

// attempt sends the command under a new id, and follows it to its end.
func (e *execution) attempt(ctx context.Context, start *wire.Request) (*Result, error) {
	e.id = e.session.NewID()
	start.ID = e.id
	defer e.release(ctx)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	cmd := e.command
	interactive := !start.EOF || cmd.Signals != nil || cmd.Resize != nil
	if interactive {
		start.Wait = 0
	}
	reply, err := e.call(ctx, start)
	switch {
	case errors.Is(err, errUndelivered):
		return nil, err
	case err != nil:
		e.abandon(ctx, start.Command.Mark, err)
		return nil, err
	case reply.Errno == "EMFILE":
		return nil, errNoDescriptors
	case reply.Errno != "":
		return nil, pathError("exec", cmd.Args[0], reply)
	}

	if !start.EOF {
		go e.sendInput(ctx, cancel)
	}
	if interactive {
		go e.sendControls(ctx)
	}
	reply, err = e.follow(ctx, reply)
	if errors.Is(err, errUndelivered) {
		// The command itself did reach the guest, so it must not be sent again.
		err = e.client.unlessEnding(ctx, ErrGuestLost)
	}
	if err != nil {
		e.abandon(ctx, start.Command.Mark, err)
		return nil, err
	}

	if reply.TimedOut && cmd.Timeout > 0 {
		e.endSurvivors(ctx, start.Command.Mark, reply)
		return nil, &fault.TimeoutError{After: cmd.Timeout, Stdout: e.collected.output(stdout), Stderr: e.collected.output(stderr)}
	}
	code := uint32(reply.Code)
	if !e.client.config.Windows {
		code &= 0xff
	}
	return &Result{ExitCode: int(code), Stdout: e.collected.output(stdout), Stderr: e.collected.output(stderr)}, nil
}

// follow collects output until the reply that ends the command.
func (e *execution) follow(ctx context.Context, reply *wire.Reply) (*wire.Reply, error) {
	// Only waiting for the guest counts: a command may be late through its reader's fault.
	var waited time.Duration
	// These are the offset of standard output, and the time waited, when the command last made progress.
	var progressOffset int64
	var progressTime time.Duration
	for {
		if err := e.collect(reply); err != nil || reply.Done {
			return reply, err
		}
		if timeout := e.command.Timeout; timeout > 0 && waited-overtime > timeout {
			return nil, e.session.reject()
		}
		if e.inputTaken.Swap(false) || e.awaitingInput.Load() || e.offsets[stdout]-progressOffset >= wire.MaxChunk {
			progressOffset = e.offsets[stdout]
			progressTime = waited
		} else if e.command.MustProgress && waited-progressTime > stallTime {
			return nil, errStalled
		}

		asked := time.Now()
		var err error
		reply, err = e.call(ctx, &wire.Request{Op: wire.OpPoll, ID: e.id, Offsets: e.offsets, Wait: pollTime})
		if err != nil {
			return nil, err
		}
		took := time.Since(asked)
		waited += min(took, longestPoll)
		if e.wastesTime(reply, took) {
			return nil, e.session.reject()
		}
	}
}

// wastesTime reports whether a reply to a poll would keep the host busy for nothing. Only a guest
// that lies answers early with no output, or sends in small pieces the output that it was to gather.
func (e *execution) wastesTime(reply *wire.Reply, took time.Duration) bool {
	size := len(reply.Output[stdout]) + len(reply.Output[stderr])
	switch {
	case reply.Done:
		return false
	case size == 0:
		return took < earlyReply
	}
	return !e.command.streams() && size < cmp.Or(int(e.batch), wire.MaxChunk)
}

// collect checks the output in a reply, and gives it to the collector.
func (e *execution) collect(reply *wire.Reply) error {
	if reply.Errno != "" {
		return e.session.reject()
	}
	for stream, data := range reply.Output {
		if len(data) == 0 {
			continue
		}
		offset := reply.Offsets[stream]
		if !e.plausible(stream, offset, len(data)) {
			return e.session.reject()
		}
		skipped := offset - e.offsets[stream]
		e.offsets[stream] = offset + int64(len(data))
		if err := e.collected.write(stream, data, skipped); err != nil {
			return err
		}
	}
	return nil
}

// plausible reports whether an honest guest could send size bytes of a stream at offset.
func (e *execution) plausible(stream int, offset int64, size int) bool {
	expected := e.offsets[stream]
	switch {
	case offset < expected || offset > maxOffset:
		return false
	case !e.guestKeepsTail():
		return offset == expected
	}
	// Such a guest skips only the start of a stream, and sends no more than the limit.
	return (offset == expected || expected == 0) && size <= e.collected.room(stream)
}

// release lets the guest forget the command: with the next request, or at once
// if its output takes real memory there.
func (e *execution) release(ctx context.Context) {
	e.session.Release(e.id)
	if e.batch == 0 && e.collected.total() > wire.MaxChunk {
		_, _ = e.call(ctx, &wire.Request{Op: wire.OpRelease})
	}
}
