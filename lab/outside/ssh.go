package main

import (
	"crypto/ed25519"
	"fmt"
	"net"

	"golang.org/x/crypto/ssh"
)

// serveSSH lets anyone in, and answers every command with a greeting. It runs nothing.
func serveSSH() {
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(must(ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))))
	go each(listen(22), func(conn net.Conn) {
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
			for r := range requests {
				if _ = r.Reply(true, nil); r.Type == "exec" {
					fmt.Fprintln(channel, "hello over ssh")
					_, _ = channel.SendRequest("exit-status", false, make([]byte, 4))
					channel.Close()
				}
			}
		}
	})
}
