// Command outside is the lab's internet: a DNS server that prints every query,
// and a web server, both on the address given. With a second address, it is
// instead a stub resolver there, which passes queries on to the first.
package main

import (
	"fmt"
	"log"
	"net"
	"net/http"
	"os"

	"github.com/miekg/dns"
)

func main() {
	address := os.Args[1]
	if len(os.Args) > 2 {
		serveDNS(os.Args[2], func(w dns.ResponseWriter, query *dns.Msg) {
			if reply, err := dns.Exchange(query, address+":53"); err == nil {
				_ = w.WriteMsg(reply)
			}
		})
	}
	names := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		reply.RecursionAvailable = true
		for _, q := range query.Question {
			fmt.Println("query", q.Name, dns.TypeToString[q.Qtype])
			if name := dns.CanonicalName(q.Name); name != "allowed.test." && name != "other.test." {
				reply.Rcode = dns.RcodeNameError
			} else if q.Qtype == dns.TypeA {
				reply.Answer = append(reply.Answer, &dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET}, A: net.ParseIP(address)})
			}
		}
		_ = w.WriteMsg(reply)
	})
	go func() {
		log.Fatal(http.ListenAndServe(address+":80", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintln(w, "hello from", r.Host)
		})))
	}()
	serveDNS(address, names)
}

func serveDNS(address string, names dns.HandlerFunc) {
	go func() { log.Fatal(dns.ListenAndServe(address+":53", "tcp", names)) }()
	server := &dns.Server{Addr: address + ":53", Net: "udp", Handler: names, NotifyStartedFunc: func() { fmt.Println("ready") }}
	log.Fatal(server.ListenAndServe())
}
