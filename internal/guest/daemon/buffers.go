//go:build linux || windows

package daemon

import (
	"sync"

	"paddock/internal/guest/wire"
)

// Buffers are pooled, since fresh memory costs more than copying does.

const smallBufferSize = 64 << 10

type (
	// A smallBuffer holds one read of a command's output.
	smallBuffer = [smallBufferSize]byte
	// A largeBuffer holds a chunk of a file, or the frame around one.
	largeBuffer = [wire.MaxChunk + 1024]byte
)

var (
	smallBuffers = sync.Pool{New: func() any { return new(smallBuffer) }}
	largeBuffers = sync.Pool{New: func() any { return new(largeBuffer) }}
)

func takeLargeBuffer() []byte { return largeBuffers.Get().(*largeBuffer)[:] }

// returnLargeBuffer ignores a slice that did not come from takeLargeBuffer.
func returnLargeBuffer(b []byte) {
	if cap(b) == len(largeBuffer{}) {
		largeBuffers.Put((*largeBuffer)(b[:cap(b)]))
	}
}
