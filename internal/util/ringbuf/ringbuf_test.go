package ringbuf

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

func TestBufferHoldsTheTail(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(1, 40).Draw(t, "limit")
		b := New(limit)
		var all []byte
		start := 0
		for range rapid.IntRange(0, 30).Draw(t, "steps") {
			p := rapid.SliceOfN(rapid.Byte(), 0, 60).Draw(t, "write")
			_, _ = b.Write(p)
			all = append(all, p...)
			discard := rapid.IntRange(0, len(all)).Draw(t, "discard")
			b.Discard(int64(discard))
			start = max(start, len(all)-limit, discard)
			if got := b.Bytes(); !bytes.Equal(got, all[start:]) || b.Start() != int64(start) || len(b.data) > limit {
				t.Fatalf("holds %q from %d in %d bytes, want %q from %d", got, b.Start(), len(b.data), all[start:], start)
			}
		}
	})
}
