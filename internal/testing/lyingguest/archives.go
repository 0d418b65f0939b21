package lyingguest

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"sync/atomic"

	"paddock/internal/guest/wire"
	"paddock/internal/testing/testimage"
)

// Printing is a script for one command, which prints r and succeeds.
func Printing(r io.Reader) func(*Call) {
	return func(c *Call) {
		reply := wire.Reply{Done: true, Offsets: c.Offsets}
		if c.Op == wire.OpStart || c.Op == wire.OpPoll {
			reply.Output[0], _ = io.ReadAll(io.LimitReader(r, wire.MaxChunk))
			reply.Done = len(reply.Output[0]) < wire.MaxChunk
		}
		c.Reply(reply)
	}
}

// A Flood is an archive of the directory "out" that asks for more than any limit.
type Flood struct {
	// Ended says that a reader got as far as MaxFlood, and so would have gone on.
	Ended atomic.Bool

	next    func(i int) []byte
	held    bytes.Buffer
	count   int
	yielded int
}

// MaxFlood is where a Flood stops, so that a guard which fails cannot fill the disk.
const MaxFlood = 16 << 20

func (f *Flood) Read(p []byte) (int, error) {
	if f.yielded >= MaxFlood {
		f.Ended.Store(true)
		return 0, io.EOF
	}
	if f.held.Len() == 0 {
		f.held.Write(f.next(f.count))
		f.count++
	}
	n, err := f.held.Read(p)
	f.yielded += n
	return n, err
}

// Floods yields a new one of each kind, by name.
func Floods() iter.Seq2[string, *Flood] {
	top := block(tar.TypeDir, "out", 0)
	zeros := make([]byte, 64<<10)
	always := func(data []byte) func(int) []byte { return func(int) []byte { return data } }
	numbered := func(kind byte, content []byte) func(int) []byte {
		return func(i int) []byte { return append(block(kind, fmt.Sprint("out/", i), len(content)), content...) }
	}
	sparse := extended(fmt.Sprint("GNU.sparse.size=", 2*MaxFlood), "GNU.sparse.numblocks=1", "GNU.sparse.map=0,0")
	kinds := map[string]struct {
		start []byte
		next  func(int) []byte
	}{
		"one huge file":           {block(tar.TypeReg, "out/file", 1<<32), always(zeros)},
		"a file of holes":         {append(sparse, block(tar.TypeReg, "out/file", 0)...), always(zeros)},
		"files without end":       {nil, numbered(tar.TypeReg, zeros)},
		"empty files":             {nil, numbered(tar.TypeReg, nil)},
		"folders":                 {nil, numbered(tar.TypeDir, nil)},
		"one file, again":         {nil, always(block(tar.TypeReg, "out/file", 0))},
		"headers without an item": {nil, always(extended("comment=" + strings.Repeat("a", 60_000)))},
		"an end without end":      {nil, always(zeros)},
	}
	return func(yield func(string, *Flood) bool) {
		for name, kind := range kinds {
			f := &Flood{next: kind.next}
			f.held.Write(top)
			f.held.Write(kind.start)
			if !yield(name, f) {
				return
			}
		}
	}
}

// block is a header, of any kind: the standard library refuses to write some.
func block(kind byte, name string, size int) []byte {
	b := make([]byte, 512)
	copy(b, name)
	copy(b[100:], "0000755")
	copy(b[124:], fmt.Sprintf("%011o", size))
	b[156] = kind
	copy(b[257:], "ustar\x0000")
	return testimage.Resealed(b)
}

// extended is a PAX header with these records.
func extended(records ...string) []byte {
	var text []byte
	for _, r := range records {
		text = fmt.Appendf(text, "%06d %s\n", len(r)+8, r)
	}
	padding := make([]byte, -len(text)&511)
	return slices.Concat(block(tar.TypeXHeader, "pax", len(text)), text, padding)
}
