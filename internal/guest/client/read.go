package client

import (
	"bytes"
	"context"
	"errors"
	"io/fs"

	"paddock/internal/guest/wire"
	"paddock/internal/run/fault"
)

// DefaultReadLimit is the usual limit of a read, and the most memory that is set aside on a guest's word.
const DefaultReadLimit = 100 << 20

const (
	// maxShortReads bounds the requests that a lying guest can stretch a file
	// over. An honest one sends whole chunks once the file outgrows its stated size.
	maxShortReads = 4
	// readAhead is how many chunks are asked for at once, to keep the stream busy.
	readAhead = 3
)

// ReadOptions are those of paddock.ReadOptions, with Limit filled in.
type ReadOptions struct {
	User         string
	Limit        int64
	RootFallback bool
}

// ReadFile returns the whole of a regular file.
func (c *Client) ReadFile(ctx context.Context, path string, options ReadOptions) (data []byte, err error) {
	read := fileRead{client: c, path: path, limit: options.Limit}
	err = retryIfUndelivered(func() (err error) {
		read.session, err = c.sessionFor(ctx, options.User)
		if err == nil {
			data, err = read.run(ctx)
		}
		return err
	})
	rootMayHelp := read.session.Guest != nil && read.session.User.UID != 0 && !c.config.OneUser
	if !options.RootFallback || !rootMayHelp || !errors.Is(err, fs.ErrPermission) {
		return data, err
	}
	read.rootOnly = true
	err = retryIfUndelivered(func() (err error) {
		read.session, err = c.rootSession(ctx)
		if err == nil {
			data, err = read.run(ctx)
		}
		return err
	})
	return data, err
}

// A fileRead is one attempt to read a file through one guest. Its methods take
// copies, since requests that were sent ahead may outlast the attempt.
type fileRead struct {
	client   *Client
	session  session
	path     string
	limit    int64
	rootOnly bool
}

type chunkResult struct {
	reply *wire.Reply
	err   error
}

func (r fileRead) run(ctx context.Context) ([]byte, error) {
	id := r.session.NewID()
	defer r.session.Release(id)
	ctx, cancel := context.WithCancel(ctx) // ends the requests that were sent ahead in vain
	defer cancel()

	var data []byte
	ahead := map[int64]chan chunkResult{}
	for short := 0; short < maxShortReads; {
		offset := int64(len(data))
		var next chunkResult
		if pending, ok := ahead[offset]; ok {
			next = <-pending
			delete(ahead, offset)
		} else {
			next = r.fetch(ctx, id, offset)
		}
		if next.err != nil {
			return nil, next.err
		}

		chunk := next.reply.Output[0]
		statedSize := min(max(next.reply.Code, 0), r.limit)
		if offset+int64(len(chunk)) > r.limit {
			return nil, &fs.PathError{Op: "read", Path: r.path, Err: fault.ErrTooLarge}
		}
		if len(chunk) < wire.MaxChunk {
			short++
		}
		for i := range int64(readAhead) {
			later := offset + (i+1)*wire.MaxChunk
			if short == 0 && later <= statedSize && ahead[later] == nil {
				pending := make(chan chunkResult, 1)
				ahead[later] = pending
				go func() { pending <- r.fetch(ctx, id, later) }()
			}
		}

		if data == nil {
			// The stated size may be a lie, so the room is also in proportion to what has really come.
			data = make([]byte, 0, min(statedSize, DefaultReadLimit, int64(len(chunk))*DefaultReadLimit/wire.MaxChunk))
		}
		data = append(data, chunk...)
		next.reply.Recycle()
		if next.reply.Done {
			if cap(data) > 2*len(data) {
				data = bytes.Clone(data) // the caller should not keep the room for a size that was not true
			}
			return data, nil
		}
	}
	return nil, r.session.reject()
}

func (r fileRead) fetch(ctx context.Context, id uint64, offset int64) chunkResult {
	request := &wire.Request{Op: wire.OpRead, ID: id, Path: r.client.Resolve(r.path), Offset: offset, Size: r.limit, RootOnly: r.rootOnly}
	reply, err := r.client.call(ctx, r.session, request)
	if err == nil {
		err = pathError("read", r.path, reply)
	}
	if err == nil && len(reply.Output[0]) > wire.MaxChunk {
		err = r.session.reject()
	}
	return chunkResult{reply, err}
}
