package paddock

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"syscall"

	"paddock/internal/audit"
	"paddock/internal/guest/wire"
	"paddock/internal/util/termsafe"
)

// DefaultReadLimit is the largest file that ReadFile returns unless told otherwise.
const DefaultReadLimit = 100 << 20

// ReadOptions configure [Box.ReadFile].
type ReadOptions struct {
	// User is whose rights apply, and defaults to the box's user.
	User string
	// Limit is the largest size to accept.
	Limit int64
	// RootFallback lets a scorer read a result that only root may read. If the
	// user is refused, a regular file owned by root is read as root, provided
	// that no symbolic or hard link leads to it. Never set it for a path that
	// the agent chose.
	RootFallback bool
	// Scoring is as in [Command]. In a box that the agent has left unable to run anything, no file exists.
	Scoring bool
}

// WriteOptions configure [Box.WriteFile].
type WriteOptions struct {
	// User is whose rights apply, and defaults to the box's user.
	User string
	// Scoring is as in [Command]. A box that the agent has left unable to run anything denies permission.
	Scoring bool
}

func checkPath(op, path, user string) error {
	if len(path) > 64<<10 {
		return &fs.PathError{Op: op, Path: path[:256] + "...", Err: syscall.ENAMETOOLONG}
	}
	return errors.Join(checkText(path), checkUser(user))
}

// ReadFile returns the whole of a regular file. A relative path starts at the
// box's working directory. Errors about the file are a *fs.PathError.
func (b *Box) ReadFile(ctx context.Context, path string, options ReadOptions) (data []byte, err error) {
	if err := checkPath("read", path, options.User); err != nil {
		return nil, err
	}
	if options.Limit < 0 {
		return nil, invalid("the limit cannot be negative")
	} else if options.Limit == 0 {
		options.Limit = DefaultReadLimit
	}
	err = b.transfer(audit.Transfer{Op: "read", Path: path, User: options.User, RootFallback: options.RootFallback}, func(moved *tally) (err error) {
		read := b.readFile
		if options.Scoring {
			read = b.readForScoring
		}
		data, err = read(ctx, path, options)
		_, _ = moved.Write(data)
		return err
	})
	if err != nil {
		return nil, err
	}
	return data, nil
}

func (b *Box) readFile(ctx context.Context, path string, options ReadOptions) (data []byte, err error) {
	var g delegate
	err = afresh(func() (err error) {
		if g, err = b.guestFor(ctx, options.User); err == nil {
			data, err = b.read(ctx, g, path, options.Limit, false)
		}
		return err
	})
	if !options.RootFallback || g.Guest == nil || g.User.UID == 0 || b.config.OneUser || !errors.Is(err, fs.ErrPermission) {
		return data, err
	}
	err = afresh(func() (err error) {
		if g, err = b.strongestGuest(ctx); err == nil {
			data, err = b.read(ctx, g, path, options.Limit, true)
		}
		return err
	})
	return data, err
}

// maxShortReads bounds the requests that a lying guest can stretch a file
// over. An honest one sends whole chunks once the file outgrows its stated size.
const maxShortReads = 4

// readAhead is how many chunks are asked for at once, to keep the stream busy.
const readAhead = 3

type chunkResult struct {
	reply *wire.Reply
	err   error
}

func (b *Box) read(ctx context.Context, g delegate, path string, limit int64, rootOnly bool) (data []byte, err error) {
	id := g.NewID()
	defer g.Release(id)
	ctx, cancel := context.WithCancel(ctx) // for what was asked ahead in vain
	defer cancel()
	fetch := func(offset int64) chunkResult {
		reply, err := b.call(ctx, g, &wire.Request{Op: wire.OpRead, ID: id, Path: b.resolve(path), Offset: offset, Size: limit, RootOnly: rootOnly})
		if err == nil {
			err = refused("read", path, reply)
		}
		if err == nil && len(reply.Output[0]) > wire.MaxChunk {
			return chunkResult{nil, reject(g)}
		}
		return chunkResult{reply, err}
	}
	ahead := map[int64]chan chunkResult{}
	for short := 0; short < maxShortReads; {
		var next chunkResult
		if asked, ok := ahead[int64(len(data))]; ok {
			next = <-asked
			delete(ahead, int64(len(data)))
		} else {
			next = fetch(int64(len(data)))
		}
		if next.err != nil {
			return nil, next.err
		}
		chunk, size := next.reply.Output[0], min(max(next.reply.Code, 0), limit)
		if int64(len(data)+len(chunk)) > limit {
			return nil, &fs.PathError{Op: "read", Path: path, Err: ErrTooLarge}
		}
		if len(chunk) < wire.MaxChunk {
			short++
		}
		for i := range int64(readAhead) {
			if offset := int64(len(data)) + (i+1)*wire.MaxChunk; short == 0 && offset <= size && ahead[offset] == nil {
				asked := make(chan chunkResult, 1)
				ahead[offset] = asked
				go func() { asked <- fetch(offset) }()
			}
		}
		if data == nil {
			data = make([]byte, 0, min(size, DefaultReadLimit, int64(len(chunk))*DefaultReadLimit/wire.MaxChunk))
		}
		if data = append(data, chunk...); next.reply.Done {
			if cap(data) > 2*len(data) {
				data = bytes.Clone(data) // the caller should not keep the room for a size that was not true
			}
			return data, nil
		}
	}
	return nil, reject(g)
}

// A bytes.Buffer grows unless it has MinRead to spare.
type chunkBuffer = [wire.MaxChunk + bytes.MinRead]byte

var chunks = sync.Pool{New: func() any { return new(chunkBuffer) }}

// WriteFile creates or overwrites a regular file, and the folders above it. An
// existing file keeps its owner and mode. If WriteFile returns nil, all of
// content is there; after an error, part of it may be.
func (b *Box) WriteFile(ctx context.Context, path string, content io.Reader, options WriteOptions) error {
	if err := checkPath("write", path, options.User); err != nil {
		return err
	}
	return b.transfer(audit.Transfer{Op: "write", Path: path, User: options.User}, func(moved *tally) error {
		write := b.writeFile
		if options.Scoring {
			write = b.writeForScoring
		}
		return write(ctx, path, io.TeeReader(content, moved), options)
	})
}

func (b *Box) writeFile(ctx context.Context, path string, content io.Reader, options WriteOptions) error {
	pooled := chunks.Get().(*chunkBuffer)
	defer chunks.Put(pooled)
	chunk := bytes.NewBuffer(pooled[:0])
	request := &wire.Request{Op: wire.OpWrite, Path: b.resolve(path)}
	var g delegate
	defer func() {
		if request.ID != 0 {
			g.Release(request.ID)
		}
	}()
	send := func() error {
		reply, err := b.call(ctx, g, request)
		if err != nil {
			return err
		}
		return refused("write", path, reply)
	}
	for ; !request.EOF; chunk.Reset() {
		n, err := chunk.ReadFrom(io.LimitReader(content, int64(b.chunkSize())))
		if request.Data, request.EOF = chunk.Bytes(), n < int64(b.chunkSize()); err != nil {
			return fmt.Errorf("reading the content for %s: %w", path, err)
		} else if request.Offset > 0 {
			err = send()
		} else {
			err = afresh(func() (err error) {
				request.ID = 0
				if g, err = b.guestFor(ctx, options.User); err != nil {
					return err
				}
				request.ID = g.NewID()
				return send()
			})
		}
		if err != nil {
			return err
		}
		request.Offset += n
	}
	return nil
}

// TreeOptions adjust ReadTree and WriteTree.
type TreeOptions struct {
	// User is as in [Command].
	User string
}

// ReadTree writes a file, or a folder and all below it, to w as a tar archive.
// The archive comes from the box: it may hold anything, and need not end, so w
// should fail when it has had enough. A copy that stalls is an *UnavailableError.
func (b *Box) ReadTree(ctx context.Context, path string, w io.Writer, options TreeOptions) error {
	return b.transfer(audit.Transfer{Op: "read-tree", Path: path, User: options.User}, func(moved *tally) error {
		return b.helper(ctx, path, Command{Args: []string{"pack", b.resolve(path)}, User: options.User, Stdout: io.MultiWriter(w, moved), copies: true, announced: true})
	})
}

// WriteTree unpacks an archive like ReadTree's into the folder at path or, if
// there is none, as path. The files belong to the user.
func (b *Box) WriteTree(ctx context.Context, path string, r io.Reader, options TreeOptions) error {
	return b.transfer(audit.Transfer{Op: "write-tree", Path: path, User: options.User}, func(moved *tally) error {
		return b.helper(ctx, path, Command{Args: []string{"unpack", b.resolve(path)}, User: options.User, Stdin: io.TeeReader(r, moved), copies: true, announced: true})
	})
}

// helper runs one of the guest's own subcommands, and makes an error of its complaint.
func (b *Box) helper(ctx context.Context, subject string, c Command) error {
	var complaint headWriter
	c.self, c.Dir, c.Stderr = true, "/", &complaint
	result, err := b.Exec(ctx, c)
	if err == nil && result.ExitCode != 0 {
		err = &fs.PathError{Op: c.Args[0], Path: subject, Err: errors.New(termsafe.Line(string(complaint)))}
	}
	return err
}

// A headWriter keeps the start of what it is given.
type headWriter []byte

func (h *headWriter) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), 1024-len(*h))]...)
	return len(p), nil
}
