package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"paddock/internal/guest/wire"
)

// streamedInputChunk is how much is read at once from an input that may block.
const streamedInputChunk = 64 << 10

// sendInput sends standard input. Input that cannot be read or delivered fails the
// command, which must not mistake a part for the whole.
func (e *execution) sendInput(ctx context.Context, fail context.CancelCauseFunc) {
	size := streamedInputChunk
	if _, sized := e.command.Stdin.(sizedReader); sized {
		size = e.client.chunkSize()
	}
	buf := make([]byte, size)
	var offset int64
	for ended := false; !ended; {
		e.awaitingInput.Store(true)
		n, err := e.command.Stdin.Read(buf)
		e.awaitingInput.Store(false)
		ended = errors.Is(err, io.EOF)
		if err != nil && !ended {
			fail(fmt.Errorf("reading the command's input: %w", err))
			return
		}
		if n > 0 || ended {
			if err := e.deliverInput(ctx, offset, buf[:n], ended); err != nil {
				fail(err)
				return
			}
		}
		offset += int64(n)
		e.inputTaken.Store(true)
	}
}

// deliverInput offers the guest a chunk of input until the command has taken it.
func (e *execution) deliverInput(ctx context.Context, offset int64, data []byte, last bool) error {
	for {
		asked := time.Now()
		reply, err := e.call(ctx, &wire.Request{Op: wire.OpInput, ID: e.id, Offset: offset, Data: data, EOF: last, Wait: pollTime})
		switch {
		case err != nil:
			return err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case reply.Done:
			return nil
		case time.Since(asked) < earlyReply:
			return e.session.reject()
		}
	}
}

// sendControls passes on signals and terminal sizes. It ignores errors, since follow meets them too.
func (e *execution) sendControls(ctx context.Context) {
	signals := e.command.Signals
	sizes := e.command.Resize
	var count int64 // numbers the signals, so that a repeated request sends none twice
	for {
		select {
		case <-ctx.Done():
			return
		case signal, open := <-signals:
			if !open {
				signals = nil
				continue
			}
			count++
			_, _ = e.call(ctx, &wire.Request{Op: wire.OpSignal, ID: e.id, Size: int64(signal), Offset: count})
		case size, open := <-sizes:
			if !open {
				sizes = nil
				continue
			}
			_, _ = e.call(ctx, &wire.Request{Op: wire.OpResize, ID: e.id, Command: wire.Command{Rows: size.Rows, Cols: size.Cols}})
		}
	}
}
