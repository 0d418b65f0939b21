//go:build linux || windows

package transfer

import (
	"bufio"
	"errors"
	"os"

	"paddock/internal/guest/tarcopy"
)

const bufferSize = 64 << 10

// Pack prints a tar archive of a file or directory:
//
//	pack PATH
func Pack(args []string) error {
	if len(args) != 1 {
		return errors.New("pack needs a path")
	}
	out := bufio.NewWriterSize(os.Stdout, bufferSize)
	packErr := tarcopy.Pack(out, args[0])
	// The entries that were packed before a failure are sent too.
	flushErr := out.Flush()
	return errors.Join(packErr, flushErr)
}

// Unpack reads what Pack printed from standard input, and copies it to a destination:
//
//	unpack PATH
func Unpack(args []string) error {
	if len(args) != 1 {
		return errors.New("unpack needs a path")
	}
	return tarcopy.Unpack(bufio.NewReaderSize(os.Stdin, bufferSize), args[0])
}
