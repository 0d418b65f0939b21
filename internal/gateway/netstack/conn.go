//go:build linux

package netstack

import (
	"errors"
	"io"

	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
)

const (
	smallRead = 16 << 10
	// largeRead nearly fills two of a switch's largest frames.
	largeRead = 120 << 10
)

// A boxConn is the gateway's end of a box's TCP connection.
type boxConn struct{ *gonet.TCPConn }

// ReadFrom implements io.ReaderFrom. It takes a large buffer only once a small one has been filled, so idle connections stay cheap.
func (c *boxConn) ReadFrom(r io.Reader) (total int64, err error) {
	buffer := make([]byte, smallRead)
	for {
		n, readErr := r.Read(buffer)
		written, err := c.Write(buffer[:n])
		total += int64(written)
		switch {
		case err != nil:
			return total, err
		case errors.Is(readErr, io.EOF):
			return total, nil
		case readErr != nil:
			return total, readErr
		case n == smallRead && len(buffer) == smallRead:
			buffer = make([]byte, largeRead)
		}
	}
}
