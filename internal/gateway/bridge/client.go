// Package bridge runs beside a Docker engine's bridges, in a container of
// Paddock's own. It walls them off from the engine's host, and puts an egress
// gateway on those that have an exit.
//
// It takes requests on its input, one JSON object a line, and ends with that
// input. The walls outlast it and the exits do not, so its death closes the networks.
package bridge

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"sync"

	"paddock/backend"
	"paddock/internal/gateway/proxy"
	"paddock/internal/util/termsafe"
)

// A Link is where one box's exit goes.
type Link struct {
	Box, Bridge string
	// Address is the gateway's, with the length of the subnet.
	Address netip.Prefix
	// From is the box's. What a box merely routes for a neighbour gets no use of its rules.
	From netip.Addr
}

type request struct {
	ID      uint64
	Op      string
	Sandbox string              `json:",omitempty"`
	Bridges []string            `json:",omitempty"`
	Config  *proxy.Config       `json:",omitempty"`
	Links   []Link              `json:",omitempty"`
	Rules   map[string][]string `json:",omitempty"`
}

// A reply answers the request with its ID, or else carries an event.
type reply struct {
	ID      uint64         `json:",omitempty"`
	Error   string         `json:",omitempty"`
	Sandbox string         `json:",omitempty"`
	Event   *backend.Event `json:",omitempty"`
}

// A Client drives one gatehouse, and is safe for concurrent use.
type Client struct {
	conn    io.ReadWriteCloser
	writing sync.Mutex
	life    context.Context

	mu        sync.Mutex
	last      uint64
	waiting   map[uint64]chan string
	recorders map[string]func(backend.Event)
}

// NewClient takes over the program's input and output.
func NewClient(conn io.ReadWriteCloser) *Client {
	life, end := context.WithCancelCause(context.Background())
	c := &Client{conn: conn, life: life, waiting: map[uint64]chan string{}, recorders: map[string]func(backend.Event){}}
	go func() {
		end(fmt.Errorf("the container that guards the networks ended: %w", c.read()))
		conn.Close()
	}()
	return c
}

func (c *Client) read() error {
	for lines := bufio.NewReader(c.conn); ; {
		line, err := lines.ReadBytes('\n')
		var r reply
		if err != nil {
			return err
		} else if json.Unmarshal(line, &r) != nil {
			return errors.New(termsafe.Line(string(line))) // its last words
		}
		c.mu.Lock()
		answered, record := c.waiting[r.ID], c.recorders[r.Sandbox]
		delete(c.waiting, r.ID)
		c.mu.Unlock()
		if answered != nil {
			answered <- r.Error
		} else if record != nil && r.Event != nil {
			record(*r.Event)
		}
	}
}

// Lost reports whether the gatehouse has ended.
func (c *Client) Lost() bool { return c.life.Err() != nil }

// Close ends the gatehouse.
func (c *Client) Close() {
	c.conn.Close()
	<-c.life.Done()
}

func (c *Client) call(ctx context.Context, r request) error {
	answered := make(chan string, 1)
	c.mu.Lock()
	c.last++
	r.ID, c.waiting[c.last] = c.last, answered
	c.mu.Unlock()
	// In the background, since a gatehouse that is stuck does not read.
	go func() {
		c.writing.Lock()
		defer c.writing.Unlock()
		if json.NewEncoder(c.conn).Encode(r) != nil {
			c.conn.Close()
		}
	}()
	select {
	case message := <-answered:
		if message != "" {
			return errors.New(message)
		}
		return nil
	case <-c.life.Done():
		return context.Cause(c.life)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Wall cuts bridges, and the ports that they have now, off from the engine's
// host. Later ports are walled as soon as they are noticed.
func (c *Client) Wall(ctx context.Context, bridges ...string) error {
	return c.call(ctx, request{Op: "wall", Bridges: bridges})
}

// A Gateway is one sandbox's. It implements backend.Gateway.
type Gateway struct {
	client  *Client
	sandbox string
}

// Open starts a gateway on walled bridges. Close it, even after an error.
func (c *Client) Open(ctx context.Context, sandbox string, config proxy.Config, links []Link, record func(backend.Event)) (*Gateway, error) {
	c.mu.Lock()
	c.recorders[sandbox] = record
	c.mu.Unlock()
	return &Gateway{c, sandbox}, c.call(ctx, request{Op: "open", Sandbox: sandbox, Config: &config, Links: links})
}

// Allow replaces the rules of some boxes. If it is not known to have worked,
// it ends the gatehouse, so that the old rules cannot live on.
func (g *Gateway) Allow(ctx context.Context, rules map[string][]string) error {
	err := g.client.call(ctx, request{Op: "allow", Sandbox: g.sandbox, Rules: rules})
	if err != nil && ctx.Err() != nil {
		g.client.Close()
	}
	return err
}

// Flush waits for the events that are on their way.
func (g *Gateway) Flush(ctx context.Context) error {
	return g.client.call(ctx, request{Op: "flush", Sandbox: g.sandbox})
}

// Wait blocks until the gatehouse ends.
func (g *Gateway) Wait(ctx context.Context) error {
	select {
	case <-g.client.life.Done():
		return context.Cause(g.client.life)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Close removes the gateway. One whose gatehouse has ended is gone already.
func (g *Gateway) Close(ctx context.Context) error {
	c := g.client
	err := c.call(ctx, request{Op: "close", Sandbox: g.sandbox})
	c.mu.Lock()
	defer c.mu.Unlock()
	if delete(c.recorders, g.sandbox); c.Lost() {
		return nil
	}
	return err
}
