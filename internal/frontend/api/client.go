package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"syscall"

	"paddock"
	"paddock/backend"
)

// A Client talks to one run.
type Client struct{ http *http.Client }

// NewClient returns a client of the socket at path.
func NewClient(path string) *Client {
	return &Client{&http.Client{Transport: &http.Transport{
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, path) },
		DisableKeepAlives: true,
	}}}
}

// SandboxPath is the route of a sandbox.
func SandboxPath(id string) string { return "/v1/sandboxes/" + url.PathEscape(id) }

// BoxPath is the route of a box.
func BoxPath(id, box string) string { return SandboxPath(id) + "/boxes/" + url.PathEscape(box) }

func unreachable(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	return fmt.Errorf("lost the process that owns the sandbox: %w", err)
}

// Do sends a request and returns the body of a success. Headers come in pairs.
func (c *Client) Do(ctx context.Context, method, path string, body io.Reader, headers ...string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://paddock"+path, body)
	if err != nil {
		return nil, err
	}
	for ; len(headers) > 1; headers = headers[2:] {
		request.Header.Set(headers[0], headers[1])
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, unreachable(err)
	}
	if response.StatusCode == http.StatusSwitchingProtocols {
		return response.Body, nil // the connection itself, which callers also write to
	} else if response.StatusCode < http.StatusBadRequest {
		return &responseBody{response.Body, response}, nil
	}
	defer response.Body.Close()
	failure := new(Error)
	if err := json.NewDecoder(response.Body).Decode(failure); err != nil {
		return nil, unreachable(err)
	}
	return nil, failure
}

// ErrorTrailer holds, percent-encoded, why a response failed after its status was sent.
// The server uses it only for a request with "TE: trailers".
const ErrorTrailer = "Paddock-Error"

// A responseBody ends with an *Error in place of io.EOF if the response has an ErrorTrailer.
type responseBody struct {
	io.ReadCloser
	response *http.Response
}

func (b *responseBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	if message, _ := url.QueryUnescape(b.response.Trailer.Get(ErrorTrailer)); message != "" {
		return n, &Error{Message: message}
	}
	return n, err
}

// Call is Do for a response whose body does not matter.
func (c *Client) Call(ctx context.Context, method, path string, body io.Reader) error {
	response, err := c.Do(ctx, method, path, body)
	if err != nil {
		return err
	}
	return response.Close()
}

func (c *Client) post(ctx context.Context, path string, value any, headers ...string) (io.ReadCloser, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return c.Do(ctx, http.MethodPost, path, bytes.NewReader(data), append(headers, "Content-Type", "application/json")...)
}

// Open starts a sandbox.
func (c *Client) Open(ctx context.Context, r OpenRequest, notify backend.Notify) (info paddock.Info, err error) {
	err = c.follow(ctx, "/v1/sandboxes", r, notify, &info)
	return info, err
}

// Verify probes a spec.
func (c *Client) Verify(ctx context.Context, r OpenRequest, notify backend.Notify) (v paddock.Verification, err error) {
	err = c.follow(ctx, "/v1/verify", r, notify, &v)
	return v, err
}

// follow passes on the notices of a request that names a spec, and decodes its result.
func (c *Client) follow(ctx context.Context, path string, r OpenRequest, notify backend.Notify, result any) error {
	body, err := c.post(ctx, path, r, "Accept", Events)
	if err != nil {
		return err
	}
	defer body.Close()
	for decoder := json.NewDecoder(body); ; {
		var event Event
		switch err := decoder.Decode(&event); {
		case err != nil:
			return unreachable(err)
		case event.Error != nil:
			return event.Error
		case event.Notice == nil:
			return json.Unmarshal(event.Result, result)
		}
		notify(*event.Notice)
	}
}

// Network returns a sandbox's rules, and its events after the given one.
func (c *Client) Network(ctx context.Context, id string, after uint64) (info paddock.NetworkInfo, err error) {
	body, err := c.Do(ctx, http.MethodGet, fmt.Sprintf("%s/network?after=%d", SandboxPath(id), after), nil)
	if err != nil {
		return info, err
	}
	defer body.Close()
	return info, json.NewDecoder(body).Decode(&info)
}

// SetNetwork changes a sandbox's rules.
func (c *Client) SetNetwork(ctx context.Context, id string, r NetworkRequest) error {
	body, err := c.post(ctx, SandboxPath(id)+"/network", r)
	if err != nil {
		return err
	}
	return body.Close()
}

// Streams connect a command to its caller.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Resize         <-chan paddock.TerminalSize
	Signals        <-chan syscall.Signal
}

// Stream joins s to a route that speaks in frames, and returns the exit code.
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
		} else if err != nil {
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
			if err = json.Unmarshal(data, failure); err == nil {
				err = failure
			}
		}
		if err != nil {
			return 0, err
		}
	}
}

func sendInput(ctx context.Context, fail context.CancelCauseFunc, frames *Frames, in io.Reader, taken <-chan struct{}) {
	for buf := make([]byte, 64<<10); ; {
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
		} else if err != nil {
			fail(fmt.Errorf("reading the input: %w", err))
			return
		}
	}
}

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
