// Package ringbuf keeps the most recent bytes of a stream in bounded memory.
package ringbuf

// A Buffer holds the last bytes written to it, addressed by their offset in
// the whole stream. It allocates only as it fills, and is not safe for
// concurrent use.
type Buffer struct {
	data       []byte
	limit      int
	start, end int64
}

// New returns a Buffer that holds at most limit bytes, which must be positive.
func New(limit int) *Buffer { return &Buffer{limit: limit} }

// Start returns the offset of the oldest byte held.
func (b *Buffer) Start() int64 { return b.start }

// End returns the number of bytes ever written.
func (b *Buffer) End() int64 { return b.end }

// Room returns how much can be written before old bytes are dropped.
func (b *Buffer) Room() int { return b.limit - int(b.end-b.start) }

// Write appends p and drops the oldest bytes beyond the limit. It never fails.
func (b *Buffer) Write(p []byte) (int, error) {
	n := len(p)
	b.grow(min(int(b.end-b.start)+n, b.limit))
	skip := max(n-len(b.data), 0) // the start of p would be overwritten by its own end
	b.put(b.end+int64(skip), p[skip:])
	b.end += int64(n)
	b.start = max(b.start, b.end-int64(len(b.data)))
	return n, nil
}

// grow makes room for at least size bytes.
func (b *Buffer) grow(size int) {
	if size <= len(b.data) {
		return
	}
	held := b.Bytes()
	b.data = make([]byte, min(max(size, 2*len(b.data)), b.limit))
	b.put(b.start, held)
}

// put stores p at an offset in the stream, wrapping around the end of the memory.
func (b *Buffer) put(offset int64, p []byte) {
	if len(p) > 0 {
		n := copy(b.data[offset%int64(len(b.data)):], p)
		copy(b.data, p[n:])
	}
}

// Discard forgets everything before offset.
func (b *Buffer) Discard(offset int64) { b.start = min(max(b.start, offset), b.end) }

// Peek returns a copy of up to n bytes from Start on.
func (b *Buffer) Peek(n int) []byte {
	p := make([]byte, min(int64(n), b.end-b.start))
	if len(p) > 0 {
		n := copy(p, b.data[b.start%int64(len(b.data)):])
		copy(p[n:], b.data)
	}
	return p
}

// Bytes returns a copy of everything held.
func (b *Buffer) Bytes() []byte { return b.Peek(b.limit) }
