package relay

import (
	"bufio"
	"bytes"
	"errors"
	"os"

	"paddock/internal/guest/socket"
	"paddock/internal/guest/wire"
)

// wake does nothing, since Windows has no signal that stops a process.
func wake(int) {}

// spliceStdio joins conn to standard input and output. A pipe cannot be half closed,
// so a stream ends together with its input, while an exchange runs on to its reply.
func spliceStdio(conn *os.File) error {
	in := bufio.NewReader(os.Stdin)
	mode, _ := in.Peek(1)
	isStream := !bytes.Equal(mode, []byte{wire.ModeExchange})
	err := socket.Splice(conn, in, os.Stdout, func() {
		if isStream {
			conn.Close()
		}
	})
	if errors.Is(err, os.ErrClosed) {
		return nil
	}
	return err
}
