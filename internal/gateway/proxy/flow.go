package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"paddock/backend"
	"paddock/internal/gateway/allowlist"
)

const notListed = "not on the allowlist"

// A Flow is one TCP connection, or the datagrams between two UDP ports.
type Flow struct {
	exit    *Exit
	target  allowlist.Target
	rule    allowlist.Rule
	lookups bool // it is for the gateway's own DNS server
	outside *upstream

	life           context.Context
	end            context.CancelCauseFunc
	sent, received atomic.Int64

	mu     sync.Mutex
	aborts []func()
}

// Admit decides on a TCP connection without blocking, and returns nil to refuse
// it. The caller calls Dial, then accepts the connection and calls Relay, and
// in any case calls Close.
func (e *Exit) Admit(to netip.AddrPort) *Flow { return e.admit(to, false) }

func (e *Exit) admit(to netip.AddrPort, udp bool) *Flow {
	g := e.gateway
	f := &Flow{exit: e, target: allowlist.Target{Address: to.Addr(), Port: to.Port(), UDP: udp}, lookups: to.Port() == dnsPort}
	f.life, f.end = context.WithCancelCause(context.Background())
	var permitted bool
	var reason, fix string

	g.mu.Lock()
	f.target.Name = e.names.names[to.Addr()]
	f.rule, permitted = e.rules.Permits(f.target)
	switch {
	case g.closed:
		reason = errClosed.Error()
	case len(g.flows) >= MaxFlows:
		reason = fmt.Sprintf("the sandbox has %d connections open, which is the most that it may", MaxFlows)
	case !f.lookups && f.target.Name == "" && standIns.Contains(to.Addr()):
		reason = "no name has this address"
	case !f.lookups && !permitted:
		reason, fix = notListed, f.target.Rule().String()
	default:
		g.flows[f] = struct{}{}
	}
	g.mu.Unlock()

	if reason == "" {
		return f
	}
	f.end(nil)
	event := f.event(backend.EventConnect, backend.Denied)
	event.Reason, event.Fix = reason, fix
	g.log.add(event)
	return nil
}

func (f *Flow) event(kind backend.EventKind, verdict backend.Verdict) backend.Event {
	e := backend.Event{Kind: kind, Box: f.exit.box, Name: f.target.Name, Port: f.target.Port, Protocol: network(f.target), Verdict: verdict, Rule: f.rule.String()}
	if f.outside != nil && f.outside.address.IsValid() {
		e.Address = f.outside.address.String()
	} else if e.Name == "" {
		e.Address = f.target.Address.String()
	}
	return e
}

func network(t allowlist.Target) string {
	if t.UDP {
		return "udp"
	}
	return "tcp"
}

// Dial connects to the host, and reports whether that worked. It comes before
// the box's connection is accepted, so that a closed port looks closed.
func (f *Flow) Dial() bool {
	g := f.exit.gateway
	err := g.connects.Wait(f.life)
	if f.lookups {
		return err == nil
	} else if err == nil {
		f.outside, err = g.dialer.dial(f.life, f.target)
	}
	event := f.event(backend.EventConnect, backend.Allowed)
	if refused, ok := errors.AsType[*addressError](err); ok {
		event.Verdict, event.Address, event.Reason = backend.Denied, refused.address.String(), err.Error()
	} else if err != nil {
		event.Verdict, event.Reason = backend.Failed, err.Error()
	} else {
		f.onCut(func() { Reset(f.outside.Conn) })
	}
	g.log.add(event)
	return err == nil
}

// Reset closes a connection of the kernel's so that what is unsent is dropped,
// and a broken transfer does not look finished.
func Reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	conn.Close()
}

// Done is closed when the flow has been cut.
func (f *Flow) Done() <-chan struct{} { return f.life.Done() }

// onCut has abort called before cut returns, or at once if it has.
func (f *Flow) onCut(abort func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.life.Err() != nil {
		abort()
	} else {
		f.aborts = append(f.aborts, abort)
	}
}

var errBroken = errors.New("reset")

func (f *Flow) cut(why error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.end(why)
	for _, abort := range f.aborts {
		abort()
	}
	f.aborts = nil
}

// Close frees the flow's place, and records its end.
func (f *Flow) Close() {
	g := f.exit.gateway
	if f.outside != nil {
		f.outside.Close()
		event := f.event(backend.EventClose, backend.Allowed)
		event.Sent, event.Received = f.sent.Load(), f.received.Load()
		if why := context.Cause(f.life); why != nil {
			event.Reason = why.Error()
		}
		g.log.add(event)
	}
	f.end(nil)
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.flows, f)
}
