//go:build linux || windows

package daemon

import (
	"errors"
	"io"
	"os"
	"sync"

	"paddock/internal/guest/wire"
)

var (
	errIrregular = &refusal{wire.ErrIrregular, "not a regular file"}
	errTooLarge  = &refusal{wire.ErrTooLarge, "file is larger than the limit"}
)

// A file is open for the host to read or to write.
type file struct {
	f      *os.File
	reader io.ReaderAt
	size   int64 // when it was opened; only a hint

	mu      sync.Mutex
	written int64
	closed  bool
	err     error // the first failure to write, which repeats must see too
}

func openFile(r *wire.Request) (*file, error) {
	var f *os.File
	var err error
	switch {
	case r.Op == wire.OpWrite:
		f, err = create(r.Path)
	case r.RootOnly:
		f, err = openRootOnly(r.Path)
	default:
		f, err = openToRead(r.Path)
	}
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && r.Size > 0 && info.Size() > r.Size {
		err = errTooLarge
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	opened := &file{f: f, reader: f, size: info.Size()}
	if r.Op == wire.OpRead {
		opened.reader = readerOf(f)
	}
	return opened, nil
}

func (f *file) handle(r *wire.Request) (*wire.Reply, error) {
	if r.Op == wire.OpWrite {
		return new(wire.Reply), f.write(r)
	}
	// One byte more than expected finds the end in the same request. Files in
	// /proc claim to be empty.
	size := int64(wire.MaxChunk)
	if left := f.size - r.Offset; left >= 0 {
		size = min(size, max(left+1, 4096))
	}
	var data []byte
	if size > pumpSize {
		data = takeBuffer()[:size]
	} else {
		data = make([]byte, size)
	}
	n, err := f.reader.ReadAt(data, r.Offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return &wire.Reply{Output: [2][]byte{data[:n]}, Done: err != nil, Code: f.size}, nil
}

func (f *file) write(r *wire.Request) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err != nil || f.closed || r.Offset != f.written {
		return f.err
	}
	_, f.err = f.f.Write(r.Data)
	f.written += int64(len(r.Data))
	if r.EOF && f.err == nil {
		f.closed, f.err = true, f.f.Close()
	}
	return f.err
}

// Close implements io.Closer.
func (f *file) Close() error { return f.f.Close() }
