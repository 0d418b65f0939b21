//go:build linux || windows

package daemon

import (
	"cmp"
	"errors"
	"io"
	"os"
	"sync"

	"paddock/internal/guest/wire"
)

var (
	errIrregular = &wire.Refusal{Errno: wire.ErrnoIrregular, Message: "not a regular file"}
	errTooLarge  = &wire.Refusal{Errno: wire.ErrnoTooLarge, Message: "file is larger than the limit"}
)

// A file is open for the host to read or to write.
type file struct {
	f      *os.File
	reader io.ReaderAt
	size   int64 // the size when the file was opened, which is only a hint

	mu      sync.Mutex
	changed sync.Cond // tells of a change to the fields below
	written int64
	closed  bool
	err     error // the first failure to write, which repeats must see too
}

func openFile(r *wire.Request) (*file, error) {
	var f *os.File
	var err error
	switch {
	case r.Op == wire.OpWrite:
		f, err = openToWrite(r.Path)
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
	opened.changed.L = &opened.mu
	if r.Op == wire.OpRead {
		opened.reader = readerOf(f)
	}
	return opened, nil
}

// read returns up to a chunk of the file, from r.Offset on.
func (f *file) read(r *wire.Request) (*wire.Reply, error) {
	// Asking for one byte more than expected finds the end in the same request.
	// The least size is for files in /proc, which claim to be empty.
	size := int64(wire.MaxChunk)
	if left := f.size - r.Offset; left >= 0 {
		size = min(size, max(left+1, 4096))
	}
	var data []byte
	if size > smallBufferSize {
		data = takeLargeBuffer()[:size]
	} else {
		data = make([]byte, size)
	}
	n, err := f.reader.ReadAt(data, r.Offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return &wire.Reply{Output: [2][]byte{data[:n]}, Done: err != nil, Code: f.size}, nil
}

// write appends r.Data, unless r.Offset shows that the request is a repeat.
// A chunk that has overtaken another waits for it.
func (f *file) write(r *wire.Request) error {
	defer r.Recycle()
	f.mu.Lock()
	defer f.mu.Unlock()
	for r.Offset > f.written && f.err == nil && !f.closed {
		f.changed.Wait()
	}
	if f.err != nil || f.closed || r.Offset != f.written {
		return f.err
	}
	defer f.changed.Broadcast()
	_, f.err = f.f.Write(r.Data)
	f.written += int64(len(r.Data))
	if r.EOF && f.err == nil {
		f.closed = true
		f.err = f.f.Close()
	}
	return f.err
}

// Close implements io.Closer.
func (f *file) Close() error {
	err := f.f.Close()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.closed {
		f.err = cmp.Or(f.err, os.ErrClosed)
	}
	f.changed.Broadcast()
	return err
}
