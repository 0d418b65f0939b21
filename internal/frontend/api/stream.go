package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"syscall"

	"paddock"
)

// Streams connect a command to its caller.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Resize         <-chan paddock.TerminalSize
	Signals        <-chan syscall.Signal
}

// Stream connects s to a route that uses Frames, and returns the exit code.
func (c *Client) Stream(ctx context.Context, path string, request any, s Streams) (int, error) {
	body, err := c.post(ctx, path, request, "Connection", "Upgrade", "Upgrade", Upgrade)
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	context.AfterFunc(ctx, func() { body.Close() })
	frames := &Frames{Reader: body, Writer: body.(io.Writer)}
	taken := make(chan struct{}, 1)
	go sendInput(ctx, cancel, frames, s.Stdin, taken)
	go sendControls(ctx, frames, s)
	for {
		kind, data, err := frames.Receive()
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		if err != nil {
			return 0, unreachable(err)
		}
		switch kind {
		case FrameTaken:
			taken <- struct{}{}
		case FrameStdout:
			_, err = s.Stdout.Write(data)
		case FrameStderr:
			_, err = s.Stderr.Write(data)
		case FrameResult:
			var result ExecResult
			err := json.Unmarshal(data, &result)
			return result.ExitCode, err
		case FrameError:
			failure := new(Error)
			if err := json.Unmarshal(data, failure); err != nil {
				return 0, err
			}
			return 0, failure
		}
		if err != nil {
			return 0, err
		}
	}
}

// sendInput sends in as frames, each after the server has taken the one before.
func sendInput(ctx context.Context, fail context.CancelCauseFunc, frames *Frames, in io.Reader, taken <-chan struct{}) {
	buf := make([]byte, 64<<10)
	for {
		n, err := in.Read(buf)
		if n > 0 {
			_ = frames.Send(FrameStdin, buf[:n])
			select {
			case <-taken:
			case <-ctx.Done():
				return
			}
		}
		if errors.Is(err, io.EOF) {
			_ = frames.Send(FrameStdin, nil)
			return
		}
		if err != nil {
			fail(fmt.Errorf("reading the input: %w", err))
			return
		}
	}
}

// sendControls sends terminal sizes and signals until ctx ends.
func sendControls(ctx context.Context, frames *Frames, s Streams) {
	for {
		select {
		case size := <-s.Resize:
			_ = frames.SendJSON(FrameResize, size)
		case signal := <-s.Signals:
			_ = frames.SendJSON(FrameSignal, int(signal))
		case <-ctx.Done():
			return
		}
	}
}
