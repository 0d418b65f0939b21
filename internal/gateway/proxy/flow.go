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

// These are the reasons for cutting a flow.
var (
	errClosed       = errors.New("the sandbox was removed")
	errRulesChanged = errors.New("cut, because the rules changed")
	errBroken       = errors.New("reset")
)

// A Flow is one TCP connection, or the datagrams between two UDP ports.
type Flow struct {
	egress  *Egress
	target  allowlist.Target
	rule    allowlist.Rule
	isDNS   bool // the flow is for the gateway's own DNS server
	outside *upstream

	life           context.Context
	end            context.CancelCauseFunc
	sent, received atomic.Int64

	mu     sync.Mutex
	aborts []func()
}

// OpenTCP decides on a TCP connection without blocking, and returns nil to refuse
// it. The caller calls Dial, then accepts the connection and calls Relay, and
// in any case calls Close.
func (e *Egress) OpenTCP(to netip.AddrPort) *Flow {
	return e.open(allowlist.Target{Address: to.Addr(), Port: to.Port()})
}

// open returns a flow for a target that has no name yet, or records a denial and returns nil.
func (e *Egress) open(target allowlist.Target) *Flow {
	f := &Flow{egress: e, target: target, isDNS: target.Port == dnsPort}
	f.life, f.end = context.WithCancelCause(context.Background())
	reason, fix := e.register(f)
	if reason == "" {
		return f
	}
	f.end(nil)
	event := f.event(backend.EventConnect, backend.Denied)
	event.Reason = reason
	event.Fix = fix
	e.gateway.log.add(event)
	return nil
}

// register fills in a flow's name and rule, and adds the flow to the gateway's.
// If the flow is denied, register says why instead, and which rule would allow it.
func (e *Egress) register(f *Flow) (reason, fix string) {
	g := e.gateway
	g.mu.Lock()
	defer g.mu.Unlock()
	f.target.Name = e.names.names[f.target.Address]
	var allowed bool
	f.rule, allowed = e.rules.Permits(f.target)
	switch {
	case g.closed:
		return errClosed.Error(), ""
	case len(g.flows) >= MaxFlows:
		return fmt.Sprintf("the sandbox has %d connections open, which is the most that it may", MaxFlows), ""
	case !f.isDNS && f.target.Name == "" && standIns.Contains(f.target.Address):
		return "no name has this address", ""
	case !f.isDNS && !allowed:
		return notListed, f.target.Rule().String()
	}
	g.flows[f] = struct{}{}
	return "", ""
}

func (f *Flow) event(kind backend.EventKind, verdict backend.Verdict) backend.Event {
	e := backend.Event{
		Kind:     kind,
		Box:      f.egress.box,
		Name:     f.target.Name,
		Port:     f.target.Port,
		Protocol: network(f.target),
		Verdict:  verdict,
		Rule:     f.rule.String(),
	}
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
	g := f.egress.gateway
	err := g.connects.Wait(f.life)
	if f.isDNS {
		return err == nil
	}
	if err == nil {
		f.outside, err = g.dialer.dial(f.life, f.target)
	}
	if err != nil {
		f.recordDialError(err)
		return false
	}
	f.onCut(func() { Reset(f.outside.Conn) })
	g.log.add(f.event(backend.EventConnect, backend.Allowed))
	return true
}

func (f *Flow) recordDialError(err error) {
	event := f.event(backend.EventConnect, backend.Failed)
	event.Reason = err.Error()
	if refused, ok := errors.AsType[*addressError](err); ok {
		event.Verdict = backend.Denied
		event.Address = refused.address.String()
	}
	f.egress.gateway.log.add(event)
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

// onCut arranges for cut to call abort. If the flow is cut already, onCut calls it.
func (f *Flow) onCut(abort func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.life.Err() != nil {
		abort()
	} else {
		f.aborts = append(f.aborts, abort)
	}
}

func (f *Flow) cut(why error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.end(why)
	for _, abort := range f.aborts {
		abort()
	}
	f.aborts = nil
}

// Close frees the flow's slot, and records its end.
func (f *Flow) Close() {
	g := f.egress.gateway
	if f.outside != nil {
		f.outside.Close()
		event := f.event(backend.EventClose, backend.Allowed)
		event.Sent = f.sent.Load()
		event.Received = f.received.Load()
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
