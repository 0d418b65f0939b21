//go:build linux || windows

package daemon

import (
	"bufio"
	"errors"
	"os"

	"paddock/internal/guest/tarcopy"
)

// runPack prints a tar archive of a file or folder: pack PATH.
func runPack(args []string) error {
	if len(args) != 1 {
		return errors.New("pack needs a path")
	}
	out := bufio.NewWriterSize(os.Stdout, pumpSize)
	return errors.Join(tarcopy.Pack(out, args[0]), out.Flush())
}

// runUnpack copies what "pack" printed to a destination: unpack PATH.
func runUnpack(args []string) error {
	if len(args) != 1 {
		return errors.New("unpack needs a path")
	}
	return tarcopy.Unpack(bufio.NewReaderSize(os.Stdin, pumpSize), args[0])
}
