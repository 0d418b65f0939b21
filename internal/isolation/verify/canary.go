package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"time"

	"paddock/internal/backendkit/verifiable"
)

// A canary is a listener of ours. What it hears is the evidence, so a box that
// reaches it cannot deny that, and nothing else at its address is taken for it.
type canary struct {
	port      uint16
	addresses []address

	mu      sync.Mutex
	heard   map[string][]string // by word: protocol and address
	changed chan struct{}
	ended   bool
}

func newCanary() *canary { return &canary{heard: map[string][]string{}, changed: make(chan struct{})} }

func (c *canary) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	close(c.changed)
	c.changed = make(chan struct{})
}

// hear takes a caller's word and the address that it aimed at.
func (c *canary) hear(protocol, message string) {
	const most = 256
	word, target, _ := strings.Cut(message, " ")
	c.update(func() {
		if len(c.heard[word]) < most && (c.heard[word] != nil || len(c.heard) < 16*most) {
			c.heard[word] = append(c.heard[word], target+"/"+protocol)
		}
	})
}

// from returns where the canary was reached with a word.
func (c *canary) from(word string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return append([]string(nil), c.heard[word]...)
}

// await reports whether a condition, which is called under the lock, came to hold while the canary lived.
func (c *canary) await(ctx context.Context, limit time.Duration, holds func() bool) bool {
	for timeout := time.After(limit); ; {
		c.mu.Lock()
		held, ended, changed := holds(), c.ended, c.changed
		c.mu.Unlock()
		if held || ended {
			return held
		}
		select {
		case <-changed:
		case <-timeout:
			return false
		case <-ctx.Done():
			return false
		}
	}
}

// startCanary starts the guest's, which lasts as long as ctx.
func startCanary(ctx context.Context, running *sync.WaitGroup, post verifiable.Post, secret string) (*canary, error) {
	c, told := newCanary(), report{lines: map[string][][]string{}}
	var failure error
	running.Go(func() {
		err := post(ctx, &lineWriter{take: func(kind string, fields []string) {
			switch port, _ := strconv.ParseUint(fields[0], 10, 16); {
			case kind == "heard":
				c.hear(fields[0], fields[1])
			case c.port != 0:
			case kind == "port":
				c.update(func() { c.port, c.addresses = uint16(port), told.addresses() })
			default:
				told.lines[kind] = append(told.lines[kind], fields)
			}
		}}, "canary", secret)
		c.update(func() { c.ended, failure = true, err })
	})
	if c.await(ctx, probeTime, func() bool { return c.port != 0 }) {
		return c, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return nil, fmt.Errorf("the canary did not start: %w", cmp.Or(failure, errors.New("it named no port")))
}

// listenHere is startCanary in this process.
func listenHere(ctx context.Context, running *sync.WaitGroup, secret string) (_ *canary, err error) {
	c := newCanary()
	if c.addresses, err = addressesHere(); err != nil {
		return nil, err
	}
	var config net.ListenConfig
	var stream net.Listener
	var datagrams net.PacketConn
	for tries := 1; datagrams == nil; tries++ { // the port may be taken for UDP
		if stream, err = config.Listen(ctx, "tcp", ":0"); err != nil {
			return nil, err
		}
		c.port = uint16(stream.Addr().(*net.TCPAddr).Port)
		if datagrams, err = config.ListenPacket(ctx, "udp", fmt.Sprint(":", c.port)); err != nil {
			if stream.Close(); tries == 10 {
				return nil, err
			}
		}
	}
	context.AfterFunc(ctx, func() { _, _ = stream.Close(), datagrams.Close() })
	ours := func(protocol string, message []byte) bool {
		known := strings.HasPrefix(string(message), secret)
		if known {
			c.hear(protocol, string(message))
		}
		return known
	}
	running.Go(func() {
		for message := make([]byte, 256); ; {
			n, from, err := datagrams.ReadFrom(message)
			if err != nil {
				return
			} else if ours("udp", message[:n]) {
				_, _ = datagrams.WriteTo(message[:n], from)
			}
		}
	})
	running.Go(func() {
		for slots := make(chan struct{}, 256); ; {
			slots <- struct{}{}
			conn, err := stream.Accept()
			if err != nil {
				return
			}
			running.Go(func() {
				defer func() { <-slots }()
				defer conn.Close()
				defer context.AfterFunc(ctx, func() { conn.Close() })()
				message := make([]byte, 256)
				_ = conn.SetDeadline(time.Now().Add(time.Minute))
				if n, _ := conn.Read(message); ours("tcp", message[:n]) {
					_, _ = conn.Write(message[:n])
				}
			})
		}
	})
	return c, nil
}

func addressesHere() ([]address, error) {
	devices, err := net.Interfaces()
	var lines [][]string
	for _, device := range devices {
		held, _ := device.Addrs() // it may have gone
		for _, a := range held {
			lines = append(lines, []string{a.String(), device.Name})
		}
	}
	return report{lines: map[string][][]string{"address": lines}}.addresses(), err
}

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})
