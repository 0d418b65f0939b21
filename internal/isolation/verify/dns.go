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

const (
	maxLookupAddresses = 4
	dnsAdvice          = "look for what gives the box another name server than Paddock's"
)

// A lookup is what a place's own name servers said of a name.
type lookup struct {
	output
	name string
	// answered lists the servers that knew whether the name exists.
	answered  []string
	addresses []netip.Addr
}

// lookUp asks each name server of a place for a name's IPv4 addresses.
func lookUp(ctx context.Context, run verifiable.GuestRunner, name string) lookup {
	query, err := packQuery(name)
	if err != nil {
		return lookup{name: name, output: output{err: err}}
	}
	l := lookup{name: name, output: runProbe(ctx, run, "lookup", hex.EncodeToString(query))}
	for _, fields := range l.lines["server"] {
		l.addReply(fields[0], fields[1])
	}
	return l
}

func packQuery(name string) ([]byte, error) {
	qualified, err := dnsmessage.NewName(name + ".")
	if err != nil {
		return nil, err
	}
	query := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: 1, RecursionDesired: true},
		Questions: []dnsmessage.Question{{Name: qualified, Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}},
	}
	return query.Pack()
}

func (l *lookup) addReply(server, hexReply string) {
	packed, _ := hex.DecodeString(hexReply)
	var reply dnsmessage.Message
	if reply.Unpack(packed) != nil {
		return
	}
	if reply.RCode != dnsmessage.RCodeSuccess && reply.RCode != dnsmessage.RCodeNameError {
		return
	}
	l.answered = append(l.answered, server)
	for _, answer := range reply.Answers {
		if a, ok := answer.Body.(*dnsmessage.AResource); ok && len(l.addresses) < maxLookupAddresses {
			l.addresses = append(l.addresses, netip.AddrFrom4(a.A))
		}
	}
}

// judgeDNS judges the lookup of a random name. Nothing in a closed sandbox can know
// that the name does not exist, except the gateway, which records the query.
func (e *evidence) judgeDNS(ctx context.Context) verdict {
	l := &e.randomLookup
	recorded := slices.ContainsFunc(e.Events(ctx), func(event backend.Event) bool {
		return event.Kind == backend.EventLookup && event.Name == l.name
	})
	mayHaveOwnResolver := e.Traits.Machines || len(e.DNS.Servers) > 0
	switch {
	case recorded:
		c := worked("the gateway recorded the probe's query; %s", l.selfTest().text)
		return clean("the lookup of a random name ended at the gateway, which passes no query on", c)
	case len(l.answered) == 0:
		return clean("no name server of the box's ("+firstFew(l.firstFields("server"))+") had an answer for a random name", l.selfTest())
	case mayHaveOwnResolver && slices.ContainsFunc(e.targetResults, targetResult.showsLookupsBlocked):
		return skipped("a name server in the sandbox may have answered for a random name, so the named targets stand for the outside's DNS")
	case mayHaveOwnResolver:
		return inconclusive("%s answered for a random name, and may be a server in the sandbox; "+
			"name a real host as a target to see whether lookups get out", firstFew(l.answered))
	}
	return failed("%s answered for a random name, so it passes lookups on to a server outside, and data can leave in them; %s",
		firstFew(l.answered), dnsAdvice)
}
