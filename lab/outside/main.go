// Command outside is the lab's internet, on the address given first. It serves
// the folder given second, and docs/testing.md lists its ports. With -stub it
// is instead a resolver on that address, which passes queries on to the first.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"net"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	stub := flag.String("stub", "", "be a stub resolver on this address")
	flag.Parse()
	address := flag.Arg(0)
	if *stub != "" {
		serveDNS(*stub, forwardTo(address))
	} else {
		serveDNS(address, names(address))
		serveWeb(flag.Arg(1))
		serveSSH()
		serveEcho()
	}
	fmt.Println("ready")
	select {}
}

func listen(port int) net.Listener { return must(net.ListenTCP("tcp4", &net.TCPAddr{Port: port})) }

func each(l net.Listener, serve func(net.Conn)) {
	for {
		conn := must(l.Accept())
		go func() {
			defer conn.Close()
			serve(conn)
		}()
	}
}

// serveEcho echoes on port 7, over TCP after a greeting. Datagrams are printed too.
func serveEcho() {
	go each(listen(7), func(conn net.Conn) {
		fmt.Fprintln(conn, "welcome")
		_, _ = io.Copy(conn, conn)
	})
	udp := must(net.ListenUDP("udp4", &net.UDPAddr{Port: 7}))
	go func() {
		for data := make([]byte, 64<<10); ; {
			if n, from, err := udp.ReadFrom(data); err == nil {
				fmt.Printf("datagram %.100q\n", data[:n])
				_, _ = udp.WriteTo(data[:n], from)
			}
		}
	}()
}
