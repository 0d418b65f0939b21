// Command proxmox stands in for the REST API of a one-node Proxmox VE 9, over real QEMU
// machines, bridges and packet filters. It runs as process 1 of namespaces of its own,
// and keeps its files in the current folder.
package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	nodeName    = "pve"
	nodeAddress = "192.0.2.2"
)

var (
	guestFolder = flag.String("guest", "", "the folder with the templates' disk, kernel and initrd")
	schemaFile  = flag.String("schema", "", "the API's schema; if the file is absent nothing is validated")
	password    = flag.String("password", "", "root@pam's password")
	token       = flag.String("token", "", "an API token, as USER!NAME=SECRET")
)

// world guards all state. Handlers and tasks hold it, except inside slowly.
var world sync.Mutex

// slowly lets others change the state while work runs.
func slowly(work func() error) error {
	world.Unlock()
	defer world.Lock()
	return work()
}

func pause(d time.Duration) {
	world.Unlock()
	defer world.Lock()
	time.Sleep(d)
}

func main() {
	flag.Parse()
	log.SetFlags(log.Ltime | log.Lmicroseconds)
	loadSchema(*schemaFile)
	prepareNetwork()
	prepareStorage()
	seedTemplates()
	go compileFirewall()

	var config net.ListenConfig
	go greet(must(config.Listen(context.Background(), "tcp", ":22")))
	listener := must(config.Listen(context.Background(), "tcp", ":8006"))
	server := &http.Server{Handler: routes(), ReadHeaderTimeout: time.Minute}
	secure := tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate("ca.pem")}})
	go func() { log.Fatal(server.Serve(secure)) }()
	log.Print("the node is ready")

	// When process 1 ends, the kernel ends every machine and daemon with it.
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGTERM, syscall.SIGINT)
	<-ended
}

func greet(listener net.Listener) {
	for {
		if conn, err := listener.Accept(); err == nil {
			fmt.Fprint(conn, "SSH-2.0-lab\r\n")
			conn.Close()
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func command(name string, args ...string) *exec.Cmd {
	return exec.CommandContext(context.Background(), name, args...)
}

// feed runs a program on some lines of input, and makes an error of its output if it fails.
func feed(lines []string, name string, args ...string) error {
	cmd := command(name, args...)
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("command '%s' failed: %w: %s", cmd, err, bytes.TrimSpace(out))
	}
	return nil
}

func warn(err error) {
	if err != nil {
		log.Print("warning: ", err)
	}
}
