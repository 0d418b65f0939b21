package server

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"syscall"

	"paddock"
	"paddock/internal/frontend/api"
	"paddock/internal/guest/client"
	"paddock/internal/run/box"
)

func stream(w http.ResponseWriter, r *http.Request, public *paddock.Box) error {
	c, err := decodeCommand(w, r)
	if err != nil {
		return err
	}
	if c.Stdin != nil {
		return invalid("a stream takes its input in frames")
	}
	return upgrade(w, r, &c.Command, func(ctx context.Context) (*client.Result, error) { return (*box.Box)(public).Exec(ctx, c) })
}

func connect(w http.ResponseWriter, r *http.Request, public *paddock.Box) error {
	port, err := strconv.ParseUint(r.PathValue("port"), 10, 16)
	if err != nil || port == 0 {
		return invalid("%q is not a port from 1 to 65535", r.PathValue("port"))
	}
	_, _ = io.Copy(io.Discard, r.Body)
	var c client.Command
	return upgrade(w, r, &c, func(ctx context.Context) (*client.Result, error) {
		return new(client.Result), public.Connect(ctx, uint16(port), c.Stdin, c.Stdout)
	})
}

// upgrade joins the streams of c to the client's frames, and then calls run.
func upgrade(w http.ResponseWriter, r *http.Request, c *client.Command, run func(context.Context) (*client.Result, error)) error {
	if r.Header.Get("Upgrade") != api.Upgrade {
		return invalid(`this route needs the header "Upgrade: %s"`, api.Upgrade)
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+api.Upgrade+"\r\n\r\n")

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	frames := &api.Frames{Reader: buffered, Writer: conn}
	in := &input{ctx: ctx, frames: frames, chunks: make(chan []byte, 1)}
	sizes := make(chan paddock.TerminalSize, 16)
	signals := make(chan syscall.Signal, 16)
	c.Stdin = in
	c.Stdout = frames.Stream(api.FrameStdout)
	c.Stderr = frames.Stream(api.FrameStderr)
	c.Resize = sizes
	c.Signals = signals
	go func() {
		defer cancel()
		receiveFrames(ctx, frames, in.chunks, sizes, signals)
	}()
	if result, err := run(ctx); err != nil {
		_ = frames.SendJSON(api.FrameError, api.ErrorOf(err))
	} else {
		_ = frames.SendJSON(api.FrameResult, api.ExecResult{ExitCode: result.ExitCode})
	}
	return nil
}

// receiveFrames passes each of the client's frames to the channel for its type, until the connection ends.
func receiveFrames(
	ctx context.Context, frames *api.Frames, stdin chan<- []byte, sizes chan<- paddock.TerminalSize, signals chan<- syscall.Signal,
) {
	for {
		kind, data, err := frames.Receive()
		if err != nil {
			return
		}
		switch kind {
		case api.FrameStdin:
			pass(ctx, stdin, data)
		case api.FrameResize:
			passJSON(ctx, sizes, data)
		case api.FrameSignal:
			passJSON(ctx, signals, data)
		}
	}
}

func pass[T any](ctx context.Context, to chan<- T, value T) {
	select {
	case to <- value:
	case <-ctx.Done():
	}
}

func passJSON[T any](ctx context.Context, to chan<- T, data []byte) {
	var value T
	if json.Unmarshal(data, &value) == nil {
		pass(ctx, to, value)
	}
}

// An input is a command's standard input. It acknowledges each frame, which asks the client for the next.
type input struct {
	ctx    context.Context
	frames *api.Frames
	chunks chan []byte
	rest   []byte
}

func (in *input) Read(p []byte) (int, error) {
	if len(in.rest) == 0 {
		select {
		case in.rest = <-in.chunks:
		case <-in.ctx.Done():
			return 0, in.ctx.Err()
		}
		if len(in.rest) == 0 {
			return 0, io.EOF
		}
		_ = in.frames.Send(api.FrameTaken, nil)
	}
	n := copy(p, in.rest)
	in.rest = in.rest[n:]
	return n, nil
}
