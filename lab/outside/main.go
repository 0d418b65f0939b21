// Command outside is the lab's internet: a DNS server that prints every query,
// and a web server, both on the address given.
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
	go func() { log.Fatal(dns.ListenAndServe(address+":53", "tcp", names)) }()
	server := &dns.Server{Addr: address + ":53", Net: "udp", Handler: names, NotifyStartedFunc: func() { fmt.Println("ready") }}
	log.Fatal(server.ListenAndServe())
}
