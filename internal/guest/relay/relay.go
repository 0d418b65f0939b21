//go:build linux || windows

package relay

import (
	"errors"
	"io"
	"os"
	"strconv"

	"paddock/internal/guest/self"
	"paddock/internal/guest/socket"
	"paddock/internal/guest/wire"
)

// Relay joins standard input and output to a guest's socket:
//
//	relay NAME PID
//
// It holds no secret. It first wakes the process PID, in case the agent has stopped the guest.
func Relay(args []string) error {
	self.SurviveSignals()
	conn, err := dialGuest(args)
	if errors.Is(err, wire.ErrGone) {
		return writeStatus(os.Stdout, wire.RelayRefused)
	}
	if err != nil {
		return err
	}
	if err := writeStatus(os.Stdout, wire.RelayConnected); err != nil {
		return err
	}
	return spliceStdio(conn)
}

// dialGuest connects to the guest that the arguments of "relay" name. It returns wire.ErrGone if nothing listens.
func dialGuest(args []string) (*os.File, error) {
	if len(args) != 2 {
		return nil, errors.New("relay needs a name and a process id")
	}
	pid, _ := strconv.Atoi(args[1])
	wake(pid)
	return socket.DialGuest(args[0])
}

// writeStatus writes the first byte of a relay's output, which says whether it has reached a listener.
func writeStatus(out io.Writer, status byte) error {
	_, err := out.Write([]byte{status})
	return err
}
