package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/gorilla/websocket"
	"k8s.io/apimachinery/pkg/util/remotecommand"

	"paddock/internal/guest/passwd"
	"paddock/internal/guest/wire"
)

// serveExec answers as the programs in a pod would.
func (f *fleet) serveExec(w http.ResponseWriter, r *http.Request) {
	upgrader := websocket.Upgrader{Subprotocols: []string{remotecommand.StreamProtocolV4Name}}
	conn, err := upgrader.Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer conn.Close()
	f.execs.Add(1)

	p := &program{conn: conn, stdin: bufio.NewReader(&input{conn: conn})}
	command := r.URL.Query()["command"]
	switch {
	case slices.Contains(command, "probe"):
		p.receiveGuest()
		if isControl := slices.Contains(command, "dns"); isControl {
			p.print("open 192.0.2.53:53\n")
		} else {
			p.print("open\n")
		}
	case slices.Contains(command, "describe"):
		p.print("/\x00true\x000:0,0\x00PATH=/bin\x00")
	case slices.Contains(command, "serve"):
		p.serveGuest()
		return
	default:
		p.print("released\n")
		path := strings.Split(r.URL.Path, "/") // /exec/NAMESPACE/POD/CONTAINER
		f.patchStatus(r.Context(), path[2], path[3], `{"phase": "Running", "containerStatuses": [`+runningContainer("default")+`]}`)
	}
	p.send(remotecommand.StreamErr, `{"status": "Success"}`)
}

// A program is the node's end of one exec.
type program struct {
	conn  *websocket.Conn
	stdin *bufio.Reader
}

func (p *program) send(channel byte, text string) {
	_ = p.conn.WriteMessage(websocket.BinaryMessage, append([]byte{channel}, text...))
}

func (p *program) print(text string) { p.send(remotecommand.StreamStdOut, text) }

// receiveGuest takes the whole guest, as a pod with the stock helper image does.
func (p *program) receiveGuest() {
	p.print("x86_64\n")
	var size int64
	var sum string
	_, _ = fmt.Fscanln(p.stdin, &size, &sum)
	p.print("send\n")
	_, _ = io.CopyN(io.Discard, p.stdin, size)
	p.print("placed\n")
}

// serveGuest gives every request the reply to a greeting, until the stream ends.
func (p *program) serveGuest() {
	_, _ = p.stdin.Discard(len(wire.Key{}))
	for {
		tag, err := wire.ReadFrame(p.stdin, wire.MaxRequest, new(wire.Request))
		if err != nil {
			return
		}
		p.print(string(wire.Frame(nil, tag, &wire.Reply{Code: wire.Version, PIDs: []uint32{2}, User: passwd.Root()})))
	}
}

// An input is a program's standard input.
type input struct {
	conn *websocket.Conn
	rest []byte
}

func (i *input) Read(p []byte) (int, error) {
	for len(i.rest) == 0 {
		_, message, err := i.conn.ReadMessage()
		if err != nil {
			return 0, err
		}
		i.rest = message[1:]
	}
	n := copy(p, i.rest)
	i.rest = i.rest[n:]
	return n, nil
}
