package winetest

import (
	"errors"
	"io"
	"net"
	"os/exec"
	"strings"
	"testing"

	"paddock/internal/guest/wire"
)

func TestMissingInput(t *testing.T) {
	open(t)
	for _, source := range []string{"-", `parts:1:C:\absent`, "disc:LABEL:0:1"} {
		_, err := runGuest(t.Context(), "!!!!", "armored", source, "-", "relay", "name", "0")
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 75 {
			t.Errorf("%s: %v", source, err)
		}
	}
}

func TestPlainRelay(t *testing.T) {
	b := open(t)
	key := wire.NewKey()
	relay := func(input []byte) string {
		out, err := runGuest(t.Context(), string(input), "relay", key.Name(), "0")
		b.must(err)
		return out
	}
	b.equal("without a guest", relay(nil), string(wire.RelayRefused))
	_, err := runGuest(t.Context(), string(key[:]), "daemon")
	b.must(err)
	reply, err := key.OpenReply([]byte(relay(key.SealRequest(1, &wire.Request{Op: wire.OpHello}))), 1)
	b.must(err)
	b.equal("version", reply.Code, int64(wire.Version))
	b.equal("a stream that ends", relay([]byte{wire.ModeStream}), string(wire.RelayConnected))
}

func TestReach(t *testing.T) {
	b := open(t)
	listening := b.listen().Addr().String()
	// The near end of a connection holds a port on which nothing listens.
	conn, err := net.Dial("tcp", listening)
	b.must(err)
	defer conn.Close()
	out, err := runGuest(t.Context(), "", "reach", conn.LocalAddr().String(), listening)
	b.must(err)
	b.equal("output", out, "open "+listening+"\n")
}

func TestConnect(t *testing.T) {
	b := open(t)
	listener := b.listen()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.Copy(conn, conn)
			conn.Close()
		}
	}()
	var out strings.Builder
	b.must(b.Connect(t.Context(), uint16(listener.Addr().(*net.TCPAddr).Port), strings.NewReader("ping"), &out))
	b.equal("echo", out.String(), "ping")
}
