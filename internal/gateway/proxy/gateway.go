// Package proxy is the gateway that enforces an allowlist.
//
// It answers lookups itself, with addresses of its own, so that a connection
// says which name it is for and no query leaves. It then resolves and dials
// that name, and holds the box's SNI and Host to it.
//
// A backend gives each box an [Exit] on a network of its own, and hands it the
// box's TCP connections and all its other IPv4 packets.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/time/rate"

	"paddock/backend"
	"paddock/internal/gateway/allowlist"
)

// Bounds for one sandbox. The rates are for each second, and twice as many may come at once.
const (
	MaxFlows    = 512
	connectRate = 1000
	lookupRate  = 1000
	noiseRate   = 200 // of events for lookups, and again for refusals
)

// Config is what a gateway needs from its backend.
type Config struct {
	backend.GatewayOptions
	// Boxes names the boxes that have an exit. They start with no rules.
	Boxes []string
	// Sandboxes are the ranges in which other sandboxes may have addresses.
	Sandboxes []netip.Prefix
}

// A Gateway serves one sandbox. It implements backend.Gateway.
type Gateway struct {
	dialer            *dialer
	log               *eventLog
	exits             map[string]*Exit
	connects, lookups *rate.Limiter
	workers           sync.WaitGroup

	mu     sync.Mutex // also guards the exits
	flows  map[*Flow]struct{}
	closed bool
}

// An Exit is one box's way out.
type Exit struct {
	gateway   *Gateway
	box       string
	rules     allowlist.List
	names     nameTable
	datagrams map[[2]netip.AddrPort]chan []byte
}

// New returns a gateway that passes its events to record, one at a time.
func New(config Config, record func(backend.Event)) (*Gateway, error) {
	d, err := newDialer(config)
	if err != nil {
		return nil, err
	}
	g := &Gateway{
		dialer: d, log: &eventLog{record: record, lookups: limiter(noiseRate), refusals: limiter(noiseRate), skipped: map[string]int64{}}, exits: map[string]*Exit{},
		connects: limiter(connectRate), lookups: limiter(lookupRate), flows: map[*Flow]struct{}{},
	}
	for _, box := range config.Boxes {
		g.exits[box] = &Exit{gateway: g, box: box, datagrams: map[[2]netip.AddrPort]chan []byte{}}
	}
	return g, nil
}

func limiter(perSecond int) *rate.Limiter { return rate.NewLimiter(rate.Limit(perSecond), 2*perSecond) }

// Exit returns the exit of one of Config.Boxes.
func (g *Gateway) Exit(box string) *Exit { return g.exits[box] }

// Allow replaces the rules of some boxes, and cuts what they no longer permit.
func (g *Gateway) Allow(_ context.Context, rules map[string][]string) error {
	lists := map[*Exit]allowlist.List{}
	for box, texts := range rules {
		list, err := allowlist.ParseList(texts)
		if err != nil {
			return err
		} else if g.exits[box] == nil {
			return fmt.Errorf("box %s has no exit", box)
		}
		lists[g.exits[box]] = list
	}
	var cut []*Flow
	g.mu.Lock()
	for e, list := range lists {
		e.rules = list
	}
	for f := range g.flows {
		// One that "*" let through was never held to its name.
		if rule, ok := f.exit.rules.Permits(f.target); !f.lookups && (!ok || f.rule.Anywhere() && !rule.Anywhere()) {
			cut = append(cut, f)
		}
	}
	g.mu.Unlock()
	for _, f := range cut {
		f.cut(errors.New("cut, because the rules changed"))
	}
	return nil
}

// Flush records how many events were skipped. The others are never held back.
func (g *Gateway) Flush(context.Context) error {
	g.log.flush()
	return nil
}

// Wait blocks until ctx ends, since the gateway lives as long as this process.
func (g *Gateway) Wait(ctx context.Context) error {
	<-ctx.Done()
	return context.Cause(ctx)
}

var errClosed = errors.New("the sandbox was removed")

// Close cuts every connection, and refuses new ones.
func (g *Gateway) Close() {
	g.mu.Lock()
	g.closed = true
	flows := slices.Collect(maps.Keys(g.flows))
	g.mu.Unlock()
	for _, f := range flows {
		f.cut(errClosed)
	}
	g.workers.Wait()
	g.log.flush()
}
