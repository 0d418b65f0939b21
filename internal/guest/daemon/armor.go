//go:build linux || windows

package daemon

import (
	"bufio"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"

	"paddock/internal/guest/wire"
)

// errNoInput means that the guest has acted on nothing, so the host may send the input again.
var errNoInput = errors.New("the input cannot be had")

// exitNoInput is EX_TEMPFAIL.
const exitNoInput = 75

func noInput(why error) error { return fmt.Errorf("%w: %w", errNoInput, why) }

// runArmored runs a subcommand for an agent that carries only a little text:
//
//	armored SOURCE USER daemon|relay ARGS...
//
// The input comes from SOURCE, and the output is printed in base64. USER is
// "-" or UID:GID:GROUPS, and is who a daemon runs as.
func runArmored(args []string) error {
	if len(args) < 3 || args[2] != "daemon" && args[2] != "relay" {
		return errors.New("armored needs a source, a user, and daemon or relay")
	}
	input, err := openSource(args[0])
	if err != nil {
		return noInput(err)
	}
	defer input.Close()
	if args[2] == "daemon" {
		var key wire.Key
		if _, err := io.ReadFull(input, key[:]); err != nil {
			return noInput(err)
		}
		return detach(&key, args[1])
	}
	out := bufio.NewWriterSize(os.Stdout, pumpSize)
	text := base64.NewEncoder(base64.StdEncoding, out)
	if err := exchange(args[3:], input, text); err != nil {
		return err
	}
	return errors.Join(text.Close(), out.Flush())
}

// exchange is "relay" for one sealed request, which a guest reads to its end
// before it acts or answers. If the input fails part way, nothing is printed.
func exchange(args []string, input io.Reader, out io.Writer) error {
	conn, err := dialGuest(args)
	if errors.Is(err, wire.ErrGone) {
		_, err := out.Write([]byte{wire.RelayRefused})
		return err
	} else if err != nil {
		return err
	}
	defer conn.Close()
	for buf := make([]byte, pumpSize); err == nil; {
		var n int
		if n, err = input.Read(buf); err != nil && !errors.Is(err, io.EOF) {
			return noInput(err)
		} else if n > 0 {
			_, err = conn.Write(buf[:n])
		}
	}
	closeWrite(conn)
	if _, err := out.Write([]byte{wire.RelayConnected}); err != nil {
		return err
	}
	// If the guest hung up, the host sees a reply that is cut short.
	_, _ = io.Copy(out, struct{ io.Reader }{conn})
	return nil
}
