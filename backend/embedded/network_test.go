//go:build linux

package embedded

import (
	"net/netip"
	"testing"

	"paddock/internal/testing/tier"
	"paddock/spec"
)

// echoServer returns all that each connection to port 7 sends, once that has ended.
const echoServer = `
import socket, threading
def serve(listener):
    while True:
        with listener.accept()[0] as c:
            c.sendall(c.makefile('rb').read())
threading.Thread(target=serve, args=[socket.create_server(('', 7))]).start()`

// echo is a script that prints whether a mebibyte comes back from an echoServer, and whether any frame was above the MTU.
func echo(host string) string {
	return python(`
import os, socket
tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(0x800))
tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
data = os.urandom(1 << 20)
s = socket.create_connection(("` + host + `", 7), 120)
s.sendall(data)
s.shutdown(socket.SHUT_WR)
print(s.makefile("rb").read() == data)
tap.setblocking(False)
sizes = []
try:
    while True:
        sizes.append(len(tap.recv(1 << 16)))
except BlockingIOError:
    print(max(sizes) > 1500)`)
}

func TestTCPTravelsInLargeFramesThatARouterSplits(t *testing.T) {
	tier.Declare(t, tier.Quick)
	sameForAnyUser(t)
	t.Parallel()
	s := openTrio(t, func(s *spec.Spec, one, two *spec.Box) {
		s.Networks = []spec.Network{
			{Name: "near", Subnet: netip.MustParsePrefix("192.0.2.0/24")},
			{Name: "far", Subnet: netip.MustParsePrefix("198.51.100.0/24")},
		}
		one.Networks = []spec.Attachment{{Network: "near"}}
		two.Networks = []spec.Attachment{{Network: "near"}, {Network: "far"}}
		s.Boxes[2].Networks = []spec.Attachment{{Network: "far"}}
		one.Security.CapAdd = []string{"NET_ADMIN"}
		s.Boxes[2].Security.CapAdd = one.Security.CapAdd
	})
	want(t, "the MTU", s.sh("one", python(`
import fcntl, socket, struct
print(struct.unpack_from("i", fcntl.ioctl(socket.socket(), 0x8921, struct.pack("40s", b"eth0")), 16)[0])`)), "1500")
	s.daemon("two", echoServer)
	want(t, "from a neighbour", s.sh("one", echo("two")), "True\nTrue")

	const routeThroughTwo = `
import socket, struct
body = struct.pack("8BIHH", 2, 0, 0, 0, 254, 3, 0, 1, 0, 8, 5) + socket.inet_aton(socket.gethostbyname("two"))
body += struct.pack("HHI", 8, 4, socket.if_nametoindex("eth0"))
s = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)
s.send(struct.pack("IHHII", 16 + len(body), 24, 0x405, 1, 0) + body)
print(struct.unpack_from("i", s.recv(999), 16)[0])`
	want(t, "adding a route", s.sh("one", python(routeThroughTwo)), "0")
	want(t, "adding the route back", s.sh("third", python(routeThroughTwo)), "0")
	want(t, "turning forwarding on", s.sh("two", "echo 1 >/proc/sys/net/ipv4/ip_forward"), "")
	s.daemon("third", echoServer)
	far := s.sh("two", python(`import socket; print(socket.gethostbyname("third"))`))
	want(t, "through a router", s.sh("one", echo(far)), "True\nFalse")
}
