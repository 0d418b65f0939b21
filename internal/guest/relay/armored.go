//go:build linux || windows

package relay

import (
	"bufio"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"

	"paddock/internal/guest/socket"
	"paddock/internal/guest/wire"
)

// ErrNoInput means that Armored could not read its input. The guest has acted on nothing, so the host may send the input again.
var ErrNoInput = errors.New("the input cannot be had")

// ExitNoInput is the program's exit code for ErrNoInput. It is EX_TEMPFAIL.
const ExitNoInput = 75

const bufferSize = 64 << 10

func noInput(cause error) error { return fmt.Errorf("%w: %w", ErrNoInput, cause) }

// Armored runs "daemon" or "relay" under a VM agent, such as QEMU's, that carries only small amounts of text:
//
//	armored SOURCE USER daemon|relay ARGS...
//
// The input comes from SOURCE, as openSource describes, and the output is printed in base64.
// USER is "-" or UID:GID:GROUPS, and is who a daemon runs as.
func Armored(args []string) error {
	if len(args) < 3 || (args[2] != "daemon" && args[2] != "relay") {
		return errors.New("armored needs a source, a user, and daemon or relay")
	}
	source, user, subcommand := args[0], args[1], args[2]
	input, err := openSource(source)
	if err != nil {
		return noInput(err)
	}
	defer input.Close()
	if subcommand == "daemon" {
		var key wire.Key
		if _, err := io.ReadFull(input, key[:]); err != nil {
			return noInput(err)
		}
		return startDetached(&key, user)
	}
	out := bufio.NewWriterSize(os.Stdout, bufferSize)
	encoder := base64.NewEncoder(base64.StdEncoding, out)
	if err := exchange(args[3:], input, encoder); err != nil {
		return err
	}
	if err := encoder.Close(); err != nil {
		return err
	}
	return out.Flush()
}

// exchange is Relay for one sealed request, which a guest reads to its end
// before it acts or answers. If the input fails part way, nothing is printed.
func exchange(args []string, input io.Reader, out io.Writer) error {
	conn, err := dialGuest(args)
	if errors.Is(err, wire.ErrGone) {
		return writeStatus(out, wire.RelayRefused)
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := sendRequest(conn, input); err != nil {
		return noInput(err)
	}
	socket.CloseWrite(conn)
	if err := writeStatus(out, wire.RelayConnected); err != nil {
		return err
	}
	// If the guest hung up, the host sees a reply that is cut short.
	_, _ = io.Copy(out, struct{ io.Reader }{conn})
	return nil
}

// sendRequest copies input to the guest, and returns only errors of the input.
// A failed write means that the guest has hung up, which the missing reply shows.
func sendRequest(conn io.Writer, input io.Reader) error {
	buf := make([]byte, bufferSize)
	for {
		n, err := input.Read(buf)
		ended := errors.Is(err, io.EOF)
		if err != nil && !ended {
			return err
		}
		if n > 0 {
			_, err = conn.Write(buf[:n])
		}
		if ended || err != nil {
			return nil
		}
	}
}
