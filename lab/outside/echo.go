package main

import (
	"fmt"
	"io"
	"net"
)

const echoPort = 7

// serveEcho sends back what it gets, over TCP and UDP.
func serveEcho() {
	go acceptAll(listen(echoPort), echoStream)
	go echoDatagrams(must(net.ListenUDP("udp4", &net.UDPAddr{Port: echoPort})))
}

// echoStream sends a greeting first, as a protocol does in which the server speaks first.
func echoStream(conn net.Conn) {
	fmt.Fprintln(conn, "welcome")
	_, _ = io.Copy(conn, conn)
}

// echoDatagrams also prints each datagram, so that a test can see one that got out.
func echoDatagrams(conn net.PacketConn) {
	buffer := make([]byte, 64<<10)
	for {
		n, from, err := conn.ReadFrom(buffer)
		if err != nil {
			continue
		}
		fmt.Printf("datagram %.100q\n", buffer[:n])
		_, _ = conn.WriteTo(buffer[:n], from)
	}
}
