package daemon

import (
	"errors"
	"net"
	"os"
	"strconv"
)

// runConnect joins standard input and output to a port on the box's loopback: connect PORT.
func runConnect(args []string) error {
	return dialLoopback(args, func(conn *net.TCPConn) error {
		return splice(conn, os.Stdin, os.Stdout, func() { _ = conn.CloseWrite() })
	})
}

// runKnock only finds out whether something listens.
func runKnock(args []string) error { return dialLoopback(args, (*net.TCPConn).Close) }

func dialLoopback(args []string, use func(*net.TCPConn) error) error {
	if len(args) != 1 {
		return errors.New("connect needs a port")
	}
	port, err := strconv.ParseUint(args[0], 10, 16)
	if err != nil {
		return err
	}
	for _, address := range []net.IP{{127, 0, 0, 1}, net.IPv6loopback} {
		if conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: address, Port: int(port)}); err == nil {
			return use(conn)
		}
	}
	return errors.New("nothing listens there on the box's loopback")
}
