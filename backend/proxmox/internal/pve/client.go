// Package pve is a client for the Proxmox VE REST API. It follows every task to
// its result, and keeps secrets out of its errors.
package pve

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
)

const (
	requestTime = 90 * time.Second
	// maxReply holds the 16 MiB that a guest agent may print.
	maxReply = 40 << 20
)

// ErrTooLong is returned for a reply that no honest server or guest would give.
var ErrTooLong = errors.New("the reply is too long")

// Params are a request's parameters.
type Params map[string]any

// A Client talks to one server. It is safe for concurrent use.
type Client struct {
	config Config
	http   *http.Client
	login  login
	skew   atomic.Int64 // of the server's clock
}

// Now is the time by the server's clock.
func (c *Client) Now() time.Time { return time.Now().Add(time.Duration(c.skew.Load())) }

// An Envelope takes the whole of a reply, and not just its data.
type Envelope[T any] struct {
	Data    T
	Changes string
}

func (*Envelope[T]) whole() {}

// Once sends a request one time, or twice if its ticket was refused.
func (c *Client) Once(ctx context.Context, method, path string, params Params, out any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	sent, query := Params{}, url.Values{}
	for name, value := range params {
		if on, is := value.(bool); is {
			value = map[bool]int{true: 1}[on] // not every route takes true and false
		}
		sent[name] = value
		query.Set(name, fmt.Sprint(value))
	}
	return c.authorised(ctx, out, func() (*http.Request, error) {
		if method == http.MethodGet || method == http.MethodDelete {
			return http.NewRequestWithContext(ctx, method, c.url(path)+"?"+query.Encode(), nil)
		}
		return c.withBody(ctx, method, path, sent)
	})
}

func (c *Client) url(path string) string { return "https://" + c.config.Address + "/api2/json" + path }

func (c *Client) withBody(ctx context.Context, method, path string, params Params) (*http.Request, error) {
	body, err := json.Marshal(params)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, method, c.url(path), bytes.NewReader(body))
	if err == nil {
		request.Header.Set("Content-Type", "application/json")
	}
	return request, err
}

func (c *Client) send(request *http.Request, out any) error {
	for name, value := range c.config.Headers {
		request.Header.Set(name, value)
	}
	if host := request.Header.Get("Host"); host != "" {
		request.Host = host
	}
	response, err := c.http.Do(request)
	if err != nil {
		return c.unreachable(err)
	}
	defer response.Body.Close()
	if now, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		c.skew.Store(int64(time.Until(now)))
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
	switch {
	case len(body) == maxReply:
		return ErrTooLong
	case response.StatusCode != http.StatusOK:
		return c.refusal(response, body)
	case err != nil:
		return c.unreachable(err)
	}
	if _, whole := out.(interface{ whole() }); !whole {
		out = &Envelope[any]{Data: out}
	}
	if err := json.Unmarshal(body, out); err != nil && strings.Contains(request.URL.Path, "/agent/") && json.Valid(body) {
		// The server passes on whatever a VM says, so this is one more way for its agent to fail.
		return &Error{Status: http.StatusInternalServerError, Message: "the guest agent's reply is malformed"}
	} else if err != nil {
		return fmt.Errorf("%s does not answer %s as Proxmox VE would: %w", c.config.Address, request.URL.Path, err)
	}
	return nil
}

// Do sends a request until the server gives an answer that waiting would not
// change. An earlier try may have taken effect.
func (c *Client) Do(ctx context.Context, method, path string, params Params, out any) error {
	return c.persist(ctx, func() error { return c.Once(ctx, method, path, params, out) })
}

// Get is Do for reading.
func Get[T any](ctx context.Context, c *Client, path string, params Params) (result T, err error) {
	err = c.Do(ctx, http.MethodGet, path, params, &result)
	return result, err
}

func (c *Client) persist(ctx context.Context, try func() error) error {
	for begun := time.Now(); ; {
		err := try()
		if !passing(err) || time.Since(begun) > c.config.Patience || !Pause(ctx, begun) {
			return err
		}
	}
}

// Pause comes between two looks at something that began at a time: a tenth of
// what has passed, so that it is noticed soon if it is quick, and cheaply if it
// is slow. It returns false once ctx has ended.
func Pause(ctx context.Context, begun time.Time) bool {
	return Sleep(ctx, min(max(time.Since(begun)/10, 25*time.Millisecond), 2*time.Second))
}

// Sleep returns false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// A Number is an integer or a flag. The server writes those as numbers, text or booleans.
type Number int64

// UnmarshalJSON implements json.Unmarshaler.
func (n *Number) UnmarshalJSON(data []byte) error {
	var value float64
	switch data = bytes.Trim(data, `"`); string(data) {
	case "true":
		value = 1
	case "false", "null", "":
	default:
		if err := json.Unmarshal(data, &value); err != nil {
			return err
		}
	}
	*n = Number(value)
	return nil
}
