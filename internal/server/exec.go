package server

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"syscall"
	"time"

	"paddock"
	"paddock/internal/api"
)

// maxTimeout keeps a timeout, in seconds, within a time.Duration.
const maxTimeout = 1e9

func command(w http.ResponseWriter, r *http.Request) (paddock.Command, error) {
	var request api.ExecRequest
	err := decode(w, r, &request)
	c := paddock.Command{
		Dir: string(request.Dir), User: request.User, Env: map[string]string{}, Terminal: request.Terminal,
		Timeout: time.Duration(min(request.Timeout, maxTimeout) * float64(time.Second)), OutputLimit: request.OutputLimit,
	}
	for _, arg := range request.Args {
		c.Args = append(c.Args, string(arg))
	}
	for name, value := range request.Env {
		c.Env[name] = string(value)
	}
	if len(request.Stdin) > 0 {
		c.Stdin = bytes.NewReader(request.Stdin)
	}
	return c, err
}

func exec(w http.ResponseWriter, r *http.Request, box *paddock.Box) error {
	c, err := command(w, r)
	if err != nil {
		return err
	}
	result, err := box.Exec(r.Context(), c)
	if err != nil {
		return err
	}
	return sendJSON(w, api.ExecResult{
		ExitCode: result.ExitCode, Stdout: result.Stdout.Text(), Stderr: result.Stderr.Text(),
		StdoutCut: result.Stdout.Cut, StderrCut: result.Stderr.Cut,
	})
}

func stream(w http.ResponseWriter, r *http.Request, box *paddock.Box) error {
	c, err := command(w, r)
	if err != nil {
		return err
	}
	if r.Header.Get("Upgrade") != api.Upgrade || c.Stdin != nil {
		return invalid(`a stream needs the header "Upgrade: %s", and takes its input in frames`, api.Upgrade)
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
	sizes, signals := make(chan paddock.TerminalSize, 16), make(chan syscall.Signal, 16)
	c.Stdin, c.Stdout, c.Stderr, c.Resize, c.Signals = in, frames.Stream(api.FrameStdout), frames.Stream(api.FrameStderr), sizes, signals
	go func() {
		defer cancel()
		for {
			kind, data, err := frames.Receive()
			switch {
			case err != nil:
				return
			case kind == api.FrameStdin:
				pass(ctx, in.chunks, data)
			case kind == api.FrameResize:
				passJSON(ctx, sizes, data)
			case kind == api.FrameSignal:
				passJSON(ctx, signals, data)
			}
		}
	}()
	if result, err := box.Exec(ctx, c); err != nil {
		_ = frames.SendJSON(api.FrameError, api.ErrorOf(err))
	} else {
		_ = frames.SendJSON(api.FrameResult, api.ExecResult{ExitCode: result.ExitCode})
	}
	return nil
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

// input reads the client's frames, and asks for each next one.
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
