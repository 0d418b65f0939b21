// Package socket gives the guest its sockets. On Linux it does without package net, which would bring a resolver into every box.
//
// A guest listens on an abstract Unix socket on Linux, and on a named pipe on Windows. Connections are
// non-blocking files, so that waiting for one takes no thread and obeys deadlines.
package socket

import (
	"io"
	"time"
)

// AuthTimeout is how long a connection to a guest may take to prove that it comes from the host.
const AuthTimeout = 10 * time.Second

// acceptPause is the time between a failure to accept a connection, as when descriptors run out, and the next try.
const acceptPause = 50 * time.Millisecond

// Splice copies in to conn and conn to out, until conn's peer is done. It calls inputEnded when in ends.
func Splice(conn io.ReadWriter, in io.Reader, out io.Writer, inputEnded func()) error {
	// These wrappers force plain copies, since the kernel's shortcuts between files do not suit every runtime.
	type reader struct{ io.Reader }
	type writer struct{ io.Writer }
	go func() {
		_, _ = io.Copy(writer{conn}, reader{in})
		inputEnded()
	}()
	_, err := io.Copy(writer{out}, reader{conn})
	return err
}
