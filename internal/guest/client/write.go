package client

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync"

	"paddock/internal/guest/wire"
)

// A chunkBuffer is larger than a chunk, since a bytes.Buffer grows unless it has MinRead to spare.
type chunkBuffer = [wire.MaxChunk + bytes.MinRead]byte

var chunkBuffers = sync.Pool{New: func() any { return new(chunkBuffer) }}

// WriteFile creates or overwrites a regular file as user, and the directories above it.
func (c *Client) WriteFile(ctx context.Context, path string, content io.Reader, user string) error {
	pooled := chunkBuffers.Get().(*chunkBuffer)
	defer chunkBuffers.Put(pooled)
	chunk := bytes.NewBuffer(pooled[:0])
	chunkSize := int64(c.chunkSize())

	var s session
	request := &wire.Request{Op: wire.OpWrite, Path: c.Resolve(path)}
	defer func() {
		if request.ID != 0 {
			s.Release(request.ID)
		}
	}()
	send := func() error {
		reply, err := c.call(ctx, s, request)
		if err != nil {
			return err
		}
		return pathError("write", path, reply)
	}
	sendFirst := func() (err error) {
		request.ID = 0
		s, err = c.sessionFor(ctx, user)
		if err != nil {
			return err
		}
		request.ID = s.NewID()
		return send()
	}

	for !request.EOF {
		chunk.Reset()
		n, err := chunk.ReadFrom(io.LimitReader(content, chunkSize))
		if err != nil {
			return fmt.Errorf("reading the content for %s: %w", path, err)
		}
		request.Data = chunk.Bytes()
		request.EOF = n < chunkSize
		if request.Offset == 0 {
			err = retryIfUndelivered(sendFirst)
		} else {
			err = send()
		}
		if err != nil {
			return err
		}
		request.Offset += n
	}
	return nil
}
