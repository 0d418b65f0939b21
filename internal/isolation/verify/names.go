package verify

import (
	"context"
	"encoding/hex"
	"net/netip"
	"slices"

	"golang.org/x/net/dns/dnsmessage"

	"paddock/backend"
	"paddock/internal/backendkit/verifiable"
)

// A lookup is what a place's own name servers said of a name.
type lookup struct {
	report
	name string
	// answered lists the servers that knew whether the name exists.
	answered  []string
	addresses []netip.Addr
}

func lookUp(ctx context.Context, post verifiable.Post, name string) lookup {
	l := lookup{name: name}
	full, err := dnsmessage.NewName(name + ".")
	if err != nil {
		l.err = err
		return l
	}
	query, err := (&dnsmessage.Message{
		Header:    dnsmessage.Header{ID: 1, RecursionDesired: true},
		Questions: []dnsmessage.Question{{Name: full, Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}},
	}).Pack()
	if l.err = err; err == nil {
		l.report = ask(ctx, post, "lookup", hex.EncodeToString(query))
	}
	for _, fields := range l.lines["server"] {
		var reply dnsmessage.Message
		packed, _ := hex.DecodeString(fields[1])
		if reply.Unpack(packed) != nil || reply.RCode != dnsmessage.RCodeSuccess && reply.RCode != dnsmessage.RCodeNameError {
			continue
		}
		l.answered = append(l.answered, fields[0])
		for _, answer := range reply.Answers {
			if a, ok := answer.Body.(*dnsmessage.AResource); ok && len(l.addresses) < 4 {
				l.addresses = append(l.addresses, netip.AddrFrom4(a.A))
			}
		}
	}
	return l
}

// dns judges the lookup of a random name. Nothing in a closed sandbox can know
// that it does not exist, except the gateway, which keeps a record.
func (e *examination) dns(ctx context.Context) verdict {
	l := &e.lookup
	switch {
	case slices.ContainsFunc(e.Events(ctx), func(event backend.Event) bool { return event.Kind == backend.EventLookup && event.Name == l.name }):
		return clean("the lookup of a random name ended at the gateway, which passes no query on", worked("the gateway recorded the probe's query; %s", l.selfTest().text))
	case l.answered == nil:
		return clean("no name server of the box's ("+some(l.firsts("server"))+") had an answer for a random name", l.selfTest())
	case e.ownResolver() && slices.ContainsFunc(e.targets, func(v verdict) bool { return v.passed(noAddress) }):
		return skipped("a name server in the sandbox may have answered for a random name, so the named targets stand for the outside's DNS")
	case e.ownResolver():
		return unknown("%s answered for a random name, and may be a server in the sandbox; name a real host as a target to see whether lookups get out", some(l.answered))
	}
	return failed("%s answered for a random name, so it passes lookups on to a server outside, and data can leave in them; "+
		"look for what gives the box another name server than Paddock's", some(l.answered))
}

// ownResolver reports whether the box's name server may be one of the sandbox's own.
func (e *examination) ownResolver() bool { return e.Traits.Machines || len(e.DNS.Servers) > 0 }
