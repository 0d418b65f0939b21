package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"paddock/internal/backendkit/verifiable"
)

// The bounds on what a canary records, since its callers are hostile.
const (
	maxNonces        = 4096
	maxCallsPerNonce = 256
)

// A canary is a listener of Paddock's own. The evidence is what it receives, so a box that
// reaches it cannot deny that, and another service at its address is not mistaken for it.
type canary struct {
	// port and addresses are constant once the canary has started.
	port      uint16
	addresses []address

	mu      sync.Mutex
	calls   map[string][]string // by nonce, each as ADDRESS:PORT/PROTOCOL
	changed chan struct{}       // closed and replaced at each update
	ended   bool
}

func newCanary() *canary { return &canary{calls: map[string][]string{}, changed: make(chan struct{})} }

// update makes a change under the lock, and wakes those who wait.
func (c *canary) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	close(c.changed)
	c.changed = make(chan struct{})
}

// record notes a call. Its message has the caller's nonce and the endpoint that the caller aimed at.
func (c *canary) record(protocol, message string) {
	nonce, endpoint, _ := strings.Cut(message, " ")
	c.update(func() {
		calls, known := c.calls[nonce]
		if len(calls) < maxCallsPerNonce && (known || len(c.calls) < maxNonces) {
			c.calls[nonce] = append(calls, endpoint+"/"+protocol)
		}
	})
}

// callsWith returns where the canary was reached with a nonce.
func (c *canary) callsWith(nonce string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.calls[nonce])
}

// await reports whether a condition came to hold while the canary was running. It calls holds under the lock.
func (c *canary) await(ctx context.Context, timeout time.Duration, holds func() bool) bool {
	expired := time.After(timeout)
	for {
		c.mu.Lock()
		held := holds()
		ended := c.ended
		changed := c.changed
		c.mu.Unlock()
		if held || ended {
			return held
		}
		select {
		case <-changed:
		case <-expired:
			return false
		case <-ctx.Done():
			return false
		}
	}
}

// awaitTCPAndUDP reports whether a nonce arrived by both protocols.
func (c *canary) awaitTCPAndUDP(ctx context.Context, timeout time.Duration, nonce string) bool {
	return c.await(ctx, timeout, func() bool {
		calls := strings.Join(c.calls[nonce], " ")
		return strings.Contains(calls, "/tcp") && strings.Contains(calls, "/udp")
	})
}

// startGuestCanary runs the guest's "canary" subcommand, which lasts as long as ctx.
func startGuestCanary(ctx context.Context, running *sync.WaitGroup, run verifiable.GuestRunner, secret string) (*canary, error) {
	c := newCanary()
	// The subcommand prints its addresses, then its port, and then a line for each call.
	var preamble output
	onLine := func(kind string, fields []string) {
		switch {
		case kind == "heard":
			c.record(fields[0], fields[1])
		case c.port != 0:
			// Nothing changes the port or the addresses any more.
		case kind == "port":
			port, _ := strconv.ParseUint(fields[0], 10, 16)
			c.update(func() {
				c.port = uint16(port)
				c.addresses = preamble.addresses()
			})
		default:
			preamble.add(kind, fields)
		}
	}
	var runErr error // guarded by c.mu
	running.Go(func() {
		err := run(ctx, &lineWriter{onLine: onLine}, "canary", secret)
		c.update(func() {
			c.ended = true
			runErr = err
		})
	})
	if c.await(ctx, probeTimeout, func() bool { return c.port != 0 }) {
		return c, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return nil, fmt.Errorf("the canary did not start: %w", cmp.Or(runErr, errors.New("it named no port")))
}
