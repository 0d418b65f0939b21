package wire

import "sync"

// A chunkFrame holds a frame with one whole chunk. These are pooled, since fresh memory costs more than copying does.
type chunkFrame = [MaxChunk + 8<<10]byte

var chunkFrames = sync.Pool{New: func() any { return new(chunkFrame) }}

// A backing is the memory that a decoded message's bytes are in.
type backing struct{ pooled *chunkFrame }

func (b *backing) borrow() *chunkFrame {
	b.pooled = chunkFrames.Get().(*chunkFrame)
	return b.pooled
}

// allocate returns room for m's frame. It may hold another frame's bytes.
func allocate(m Message, size int) []byte {
	if backed, ok := m.(interface{ borrow() *chunkFrame }); ok && size >= MaxChunk && size <= len(chunkFrame{}) {
		return backed.borrow()[:size]
	}
	return make([]byte, size)
}

// Recycle lets another message have this one's memory. Its Data or Output must not be used afterwards.
// The call is optional.
func (b *backing) Recycle() {
	if b.pooled != nil {
		chunkFrames.Put(b.pooled)
		b.pooled = nil
	}
}
