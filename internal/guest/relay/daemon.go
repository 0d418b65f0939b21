//go:build linux || windows

package relay

import (
	"io"
	"os"

	"paddock/internal/guest/wire"
)

// StartDaemon reads a key from standard input and starts a guest in the background. It returns once the guest listens.
// It serves a transport that can only run a program to its end.
func StartDaemon([]string) error {
	var key wire.Key
	if _, err := io.ReadFull(os.Stdin, key[:]); err != nil {
		return err
	}
	return startDaemon(&key)
}

// awaitDaemon gives a new guest its key, and waits for it to answer.
func awaitDaemon(key *wire.Key, to io.Writer, from io.Reader) error {
	hello := wire.Frame(nil, 0, &wire.Request{Op: wire.OpHello})
	if _, err := to.Write(append(key[:], hello...)); err != nil {
		return err
	}
	// The read fails if this start is a retry, and an earlier guest already has the socket's name.
	// The host's next request shows whether a guest is there.
	_, _ = wire.ReadFrame(from, wire.MaxReply, new(wire.Reply))
	return nil
}
