package client

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"

	"paddock/internal/guest/wire"
)

// writeAhead is how many chunks may be unanswered, so that one travels while the guest writes another.
const writeAhead = 2

// A chunkBuffer is larger than a chunk, since a bytes.Buffer grows unless it has MinRead to spare.
type chunkBuffer = [wire.MaxChunk + bytes.MinRead]byte

var chunkBuffers = sync.Pool{New: func() any { return new(chunkBuffer) }}

// WriteFile creates or overwrites a regular file as user, and the directories above it.
func (c *Client) WriteFile(ctx context.Context, path string, content io.Reader, user string) error {
	w := fileWrite{client: c, path: path, content: content}
	first, err := w.readChunk()
	if err != nil {
		return err
	}
	defer func() {
		if w.id != 0 {
			w.session.Release(w.id)
		}
	}()
	err = retryIfUndelivered(func() (err error) {
		w.id = 0
		w.session, err = c.sessionFor(ctx, user)
		if err != nil {
			return err
		}
		w.id = w.session.NewID()
		return w.send(ctx, first)
	})
	chunkBuffers.Put(first.buffer)
	if err != nil || first.last {
		return err
	}
	return w.sendRest(ctx)
}

// A fileWrite is the writing of one file through one guest.
type fileWrite struct {
	client  *Client
	session session
	id      uint64
	path    string
	content io.Reader
	offset  int64 // of the next chunk
}

// A fileChunk is a part of a file. Its buffer is from chunkBuffers.
type fileChunk struct {
	buffer *chunkBuffer
	data   []byte
	offset int64
	last   bool
}

func (w *fileWrite) readChunk() (fileChunk, error) {
	buffer := chunkBuffers.Get().(*chunkBuffer)
	data := bytes.NewBuffer(buffer[:0])
	size := int64(w.client.chunkSize())
	n, err := data.ReadFrom(io.LimitReader(w.content, size))
	if err != nil {
		return fileChunk{}, fmt.Errorf("reading the content for %s: %w", w.path, err)
	}
	chunk := fileChunk{buffer: buffer, data: data.Bytes(), offset: w.offset, last: n < size}
	w.offset += n
	return chunk, nil
}

func (w *fileWrite) send(ctx context.Context, chunk fileChunk) error {
	request := &wire.Request{
		Op: wire.OpWrite, ID: w.id, Path: w.client.Resolve(w.path), Offset: chunk.offset, Data: chunk.data, EOF: chunk.last,
	}
	reply, err := w.client.call(ctx, w.session, request)
	if err != nil {
		return err
	}
	return pathError("write", w.path, reply)
}

// sendRest sends the chunks after the first. It returns the error of the earliest that failed, once all are answered.
func (w *fileWrite) sendRest(ctx context.Context) (err error) {
	window := writeAhead
	if w.session.Polled() {
		window = 1 // exchanges take turns, so a chunk that overtook another would wait for it in vain
	}
	var unanswered []chan error
	awaitUntil := func(left int) {
		for len(unanswered) > left {
			err = cmp.Or(err, <-unanswered[0])
			unanswered = unanswered[1:]
		}
	}
	for last := false; !last && err == nil; {
		chunk, readErr := w.readChunk()
		if readErr != nil {
			awaitUntil(0)
			return cmp.Or(err, readErr)
		}
		last = chunk.last
		answer := make(chan error, 1)
		unanswered = append(unanswered, answer)
		go func() {
			defer chunkBuffers.Put(chunk.buffer)
			answer <- w.send(ctx, chunk)
		}()
		awaitUntil(window - 1)
	}
	awaitUntil(0)
	return err
}
