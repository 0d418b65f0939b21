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
		t.addresses, t.names = map[string]netip.Addr{}, map[netip.Addr]string{}
	} else if len(t.order) == maxNames {
		delete(t.names, t.addresses[t.order[0]])
		delete(t.addresses, t.order[0])
		t.order = t.order[1:]
	}
	if t.last = t.last.Next(); !standIns.Contains(t.last) {
		t.last = Resolver.Next()
	}
	t.addresses[name], t.names[t.last], t.order = t.last, name, append(t.order, name)
	return t.last
}

// answer replies to a DNS message, or returns nil. It asks no other server.
func (e *Exit) answer(message []byte) []byte {
	if !e.gateway.lookups.Allow() {
		e.gateway.log.add(backend.Event{Kind: backend.EventLookup, Box: e.box, Verdict: backend.Denied, Reason: "too many lookups in a second"})
		return nil
	}
	var query dns.Msg
	if len(message) > dns.DefaultMsgSize || query.Unpack(message) != nil || query.Response || len(query.Question) != 1 {
		e.gateway.log.add(backend.Event{Kind: backend.EventLookup, Box: e.box, Verdict: backend.Denied, Reason: "not a DNS query"})
		return nil
	}
	question, reply := query.Question[0], new(dns.Msg).SetReply(&query)
	reply.RecursionAvailable, reply.Compress = true, true
	event := backend.Event{Kind: backend.EventLookup, Box: e.box, Protocol: dns.Type(question.Qtype).String(), Verdict: backend.Allowed}
	name, valid := allowlist.Name(question.Name)

	e.gateway.mu.Lock()
	rule, listed := e.rules.Covers(name)
	if listed && question.Qtype == dns.TypeA && question.Qclass == dns.ClassINET {
		header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 5}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: e.names.address(name).AsSlice()}}
	}
	e.gateway.mu.Unlock()

	if event.Name, event.Rule = name, rule.String(); !listed {
		reply.Rcode, event.Verdict, event.Reason = dns.RcodeNameError, backend.Denied, notListed
		if !valid {
			event.Name = quoted(question.Name)
		} else if question.Qtype == dns.TypeA || question.Qtype == dns.TypeAAAA {
			event.Fix = name
		}
	}
	if query.IsEdns0() != nil {
		if option := reply.SetEdns0(dns.DefaultMsgSize, false).IsEdns0(); !listed {
			option.Option = []dns.EDNS0{&dns.EDNS0_EDE{InfoCode: dns.ExtendedErrorCodeBlocked, ExtraText: "Paddock: " + notListed}}
		}
	}
	e.gateway.log.add(event)
	packed, _ := reply.Pack()
	return packed
}

// quoted makes a box's bytes short and printable.
func quoted(text string) string { return fmt.Sprintf("%+.100q", text) }

// answerStream serves DNS over TCP.
func (e *Exit) answerStream(conn net.Conn) {
	for {
		var size uint16
		if conn.SetDeadline(time.Now().Add(10*time.Second)) != nil || binary.Read(conn, binary.BigEndian, &size) != nil {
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
