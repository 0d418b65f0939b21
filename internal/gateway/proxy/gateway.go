// Package proxy is the gateway that enforces an allowlist.
//
// It answers lookups itself, with addresses of its own, so that a connection
// says which name it is for and no query leaves. It then resolves and dials
// that name, and checks that the box's SNI and Host say the same.
//
// A backend gives each box an [Egress] on a network of its own, and hands it the
// box's TCP connections and all its other IPv4 packets.
package proxy

import (
	"context"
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
	eventRate   = 200 // of events for lookups, and again for refusals
)

// Config is what a gateway needs from its backend.
type Config struct {
	backend.GatewayOptions
	// Boxes names the boxes that have an egress network. They start with no rules.
	Boxes []string
	// Sandboxes are the ranges in which other sandboxes may have addresses.
	Sandboxes []netip.Prefix
}

// A Gateway serves one sandbox.
type Gateway struct {
	dialer            *dialer
	log               *eventLog
	egresses          map[string]*Egress // by box
	connects, lookups *rate.Limiter
	workers           sync.WaitGroup

	mu     sync.Mutex // also guards the egresses
	flows  map[*Flow]struct{}
	closed bool
}

var _ backend.Gateway = (*Gateway)(nil)

// An Egress is one box's way out: the gateway's end of the box's egress network.
type Egress struct {
	gateway   *Gateway
	box       string
	rules     allowlist.List
	names     nameTable
	datagrams map[udpEndpoints]chan []byte // the queue of each UDP flow
}

// New returns a gateway that passes its events to record, one at a time.
func New(config Config, record func(backend.Event)) (*Gateway, error) {
	d, err := newDialer(config)
	if err != nil {
		return nil, err
	}
	g := &Gateway{
		dialer:   d,
		log:      newEventLog(record),
		egresses: map[string]*Egress{},
		connects: limiter(connectRate),
		lookups:  limiter(lookupRate),
		flows:    map[*Flow]struct{}{},
	}
	for _, box := range config.Boxes {
		g.egresses[box] = &Egress{gateway: g, box: box, datagrams: map[udpEndpoints]chan []byte{}}
	}
	return g, nil
}

func limiter(perSecond int) *rate.Limiter { return rate.NewLimiter(rate.Limit(perSecond), 2*perSecond) }

// Egress returns the way out of one of Config.Boxes, and nil for any other box.
func (g *Gateway) Egress(box string) *Egress { return g.egresses[box] }

// Allow replaces the rules of some boxes, and cuts the flows that they no longer allow.
func (g *Gateway) Allow(_ context.Context, rules map[string][]string) error {
	lists := map[*Egress]allowlist.List{}
	for box, texts := range rules {
		list, err := allowlist.ParseList(texts)
		if err != nil {
			return err
		}
		egress := g.egresses[box]
		if egress == nil {
			return fmt.Errorf("box %s has no egress network", box)
		}
		lists[egress] = list
	}
	for _, f := range g.replaceRules(lists) {
		f.cut(errRulesChanged)
	}
	return nil
}

// replaceRules returns the flows that must be cut under the new rules.
func (g *Gateway) replaceRules(lists map[*Egress]allowlist.List) (revoked []*Flow) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for egress, list := range lists {
		egress.rules = list
	}
	for f := range g.flows {
		rule, allowed := f.egress.rules.Permits(f.target)
		// The SNI and Host of a flow that "*" allowed were never checked, so no narrower rule can keep it.
		unchecked := f.rule.Anywhere() && !rule.Anywhere()
		if !f.isDNS && (!allowed || unchecked) {
			revoked = append(revoked, f)
		}
	}
	return revoked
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
