package main

import (
	"crypto/ed25519"
	"fmt"
	"net"

	"golang.org/x/crypto/ssh"
)

// serveSSH lets anyone in, and answers every command with a greeting. It runs nothing.
func serveSSH() {
	hostKey := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(must(ssh.NewSignerFromKey(hostKey)))
	go acceptAll(listen(22), func(conn net.Conn) {
		_, channels, requests, err := ssh.NewServerConn(conn, config)
		if err != nil {
			return
		}
		go ssh.DiscardRequests(requests)
		for offered := range channels {
			channel, requests, err := offered.Accept()
			if err != nil {
				return
			}
			serveSession(channel, requests)
		}
	})
}

func serveSession(channel ssh.Channel, requests <-chan *ssh.Request) {
	for request := range requests {
		_ = request.Reply(true, nil)
		if request.Type != "exec" {
			continue
		}
		fmt.Fprintln(channel, "hello over ssh")
		exitStatusZero := make([]byte, 4)
		_, _ = channel.SendRequest("exit-status", false, exitStatusZero)
		channel.Close()
	}
}
