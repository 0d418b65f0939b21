package proxy

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/miekg/dns"

	"paddock/backend"
	"paddock/internal/gateway/allowlist"
)

var (
	// standIns are the addresses that names get. They are reserved, and routed nowhere.
	standIns = netip.MustParsePrefix("198.18.0.0/15")
	// Resolver is the DNS server to give a box. Port 53 of any address is the same one.
	Resolver = standIns.Addr().Next()
)

const (
	dnsPort  = 53
	maxNames = 4096
	// standInTTL is in seconds.
	standInTTL = 5
	dnsIdle    = 10 * time.Second
)

// A nameTable gives each name an address, and forgets the oldest when it is full.
type nameTable struct {
	addresses map[string]netip.Addr
	names     map[netip.Addr]string
	order     []string
	last      netip.Addr
}

func (t *nameTable) address(name string) netip.Addr {
	if address, ok := t.addresses[name]; ok {
		return address
	}
	if t.addresses == nil {
		t.addresses = map[string]netip.Addr{}
		t.names = map[netip.Addr]string{}
	} else if len(t.order) == maxNames {
		delete(t.names, t.addresses[t.order[0]])
		delete(t.addresses, t.order[0])
		t.order = t.order[1:]
	}
	t.last = t.last.Next()
	if !standIns.Contains(t.last) {
		t.last = Resolver.Next()
	}
	t.addresses[name] = t.last
	t.names[t.last] = name
	t.order = append(t.order, name)
	return t.last
}

// answer replies to a DNS message, or returns nil. It asks no other server.
func (e *Egress) answer(message []byte) []byte {
	event := backend.Event{Kind: backend.EventLookup, Box: e.box, Verdict: backend.Denied}
	if !e.gateway.lookups.Allow() {
		event.Reason = "too many lookups in a second"
		e.gateway.log.add(event)
		return nil
	}
	var query dns.Msg
	if len(message) > dns.DefaultMsgSize || query.Unpack(message) != nil || query.Response || len(query.Question) != 1 {
		event.Reason = "not a DNS query"
		e.gateway.log.add(event)
		return nil
	}
	question := query.Question[0]
	name, valid := allowlist.Name(question.Name)
	records, rule, listed := e.resolve(name, question)

	event.Name = name
	event.Protocol = dns.Type(question.Qtype).String()
	event.Rule = rule.String()
	if listed {
		event.Verdict = backend.Allowed
	} else {
		event.Reason = notListed
		if !valid {
			event.Name = quoted(question.Name)
		} else if question.Qtype == dns.TypeA || question.Qtype == dns.TypeAAAA {
			event.Fix = name
		}
	}
	e.gateway.log.add(event)
	return packReply(&query, records, listed)
}

// resolve finds the rule for a name. Only a question for a listed name's IPv4 address gets a record.
func (e *Egress) resolve(name string, question dns.Question) (records []dns.RR, rule allowlist.Rule, listed bool) {
	e.gateway.mu.Lock()
	defer e.gateway.mu.Unlock()
	rule, listed = e.rules.Covers(name)
	if listed && question.Qtype == dns.TypeA && question.Qclass == dns.ClassINET {
		header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: standInTTL}
		records = []dns.RR{&dns.A{Hdr: header, A: e.names.address(name).AsSlice()}}
	}
	return records, rule, listed
}

// packReply says of a name that is not listed that it does not exist. A client that knows EDNS also learns why.
func packReply(query *dns.Msg, records []dns.RR, listed bool) []byte {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	reply.Compress = true
	reply.Answer = records
	if query.IsEdns0() != nil {
		reply.SetEdns0(dns.DefaultMsgSize, false)
	}
	if !listed {
		reply.Rcode = dns.RcodeNameError
		if extension := reply.IsEdns0(); extension != nil {
			extension.Option = []dns.EDNS0{&dns.EDNS0_EDE{InfoCode: dns.ExtendedErrorCodeBlocked, ExtraText: "Paddock: " + notListed}}
		}
	}
	packed, _ := reply.Pack()
	return packed
}

// quoted makes a box's bytes short and printable.
func quoted(text string) string { return fmt.Sprintf("%+.100q", text) }

// answerStream serves DNS over TCP.
func (e *Egress) answerStream(conn net.Conn) {
	for {
		if conn.SetDeadline(time.Now().Add(dnsIdle)) != nil {
			return
		}
		var size uint16
		if binary.Read(conn, binary.BigEndian, &size) != nil {
			return
		}
		message := make([]byte, size)
		if _, err := io.ReadFull(conn, message); err != nil {
			return
		}
		reply := e.answer(message)
		if reply == nil {
			return
		}
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
	}
}
