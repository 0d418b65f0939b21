//go:build linux || windows

package daemon

import (
	"sync"

	"paddock/internal/guest/wire"
)

// Fresh memory costs more than copying does, so the buffers of a transfer go round.
type buffer = [wire.MaxChunk + 1024]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

func takeBuffer() []byte { return buffers.Get().(*buffer)[:] }

// returnBuffer ignores what did not come from takeBuffer.
func returnBuffer(b []byte) {
	if cap(b) == len(buffer{}) {
		buffers.Put((*buffer)(b[:cap(b)]))
	}
}
