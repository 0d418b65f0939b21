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

// exec answers as the programs in a pod would. It takes the whole guest, as a pod with the stock helper does.
func (f *fleet) exec(w http.ResponseWriter, r *http.Request) {
	conn, err := (&websocket.Upgrader{Subprotocols: []string{remotecommand.StreamProtocolV4Name}}).Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer conn.Close()
	f.execs.Add(1)
	in := bufio.NewReader(&input{conn: conn})
	say := func(channel byte, text string) {
		_ = conn.WriteMessage(websocket.BinaryMessage, append([]byte{channel}, text...))
	}
	const out = remotecommand.StreamStdOut
	switch command, path := r.URL.Query()["command"], strings.Split(r.URL.Path, "/"); {
	case slices.Contains(command, "probe"):
		var size int64
		say(out, "x86_64\n")
		_, _ = fmt.Fscanln(in, &size, new(string))
		say(out, "send\n")
		_, _ = io.CopyN(io.Discard, in, size)
		if say(out, "placed\nopen"); slices.Contains(command, "dns") {
			say(out, " 192.0.2.53:53")
		}
		say(out, "\n")
	case slices.Contains(command, "describe"):
		say(out, "/\x00true\x000:0,0\x00PATH=/bin\x00")
	case slices.Contains(command, "serve"):
		_, _ = in.Discard(len(wire.Key{}))
		for {
			tag, err := wire.ReadFrame(in, wire.MaxRequest, new(wire.Request))
			if err != nil {
				return
			}
			say(out, string(wire.Frame(nil, tag, &wire.Reply{Code: wire.Version, PIDs: []uint32{2}, User: passwd.Root()})))
		}
	default:
		say(out, "released\n")
		f.report(r.Context(), path[2], path[3], `{"phase": "Running", "containerStatuses": [{"name": "default", "state": {"running": {}}}]}`)
	}
	say(remotecommand.StreamErr, `{"status": "Success"}`)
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
