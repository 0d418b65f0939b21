package box

import (
	"cmp"
	"context"
	"io"

	"paddock/internal/audit"
	"paddock/internal/guest/client"
	"paddock/internal/run/fault"
)

// ReadOptions are those of paddock.ReadOptions.
type ReadOptions struct {
	client.ReadOptions
	Scoring bool
}

// WriteOptions are those of paddock.WriteOptions.
type WriteOptions struct {
	User    string
	Scoring bool
}

// ReadFile returns the whole of a regular file.
func (b *Box) ReadFile(ctx context.Context, path string, options ReadOptions) ([]byte, error) {
	if err := client.CheckPath("read", path, options.User); err != nil {
		return nil, err
	}
	if options.Limit < 0 {
		return nil, fault.Invalidf("the limit cannot be negative")
	}
	options.Limit = cmp.Or(options.Limit, client.DefaultReadLimit)
	read := b.first.client.ReadFile
	if options.Scoring {
		read = b.first.readForScoring
	}
	var data []byte
	transfer := audit.Transfer{Op: "read", Path: b.resolve(path), User: options.User, RootFallback: options.RootFallback}
	err := b.recorder.Transfer(transfer, func(moved io.Writer) (err error) {
		data, err = read(ctx, path, options.ReadOptions)
		_, _ = moved.Write(data)
		return err
	})
	if err != nil {
		return nil, err
	}
	return data, nil
}

// WriteFile creates or overwrites a regular file, and the directories above it.
func (b *Box) WriteFile(ctx context.Context, path string, content io.Reader, options WriteOptions) error {
	if err := client.CheckPath("write", path, options.User); err != nil {
		return err
	}
	write := b.first.client.WriteFile
	if options.Scoring {
		write = b.first.writeForScoring
	}
	return b.recorder.Transfer(audit.Transfer{Op: "write", Path: b.resolve(path), User: options.User}, func(moved io.Writer) error {
		return write(ctx, path, io.TeeReader(content, moved), options.User)
	})
}

// ReadTree writes a file, or a directory and all below it, to w as a tar archive. The archive is hostile.
func (b *Box) ReadTree(ctx context.Context, path string, w io.Writer, user string) error {
	absolute := b.resolve(path)
	return b.recorder.Transfer(audit.Transfer{Op: "read-tree", Path: absolute, User: user}, func(moved io.Writer) error {
		pack := client.Command{Args: []string{"pack", absolute}, User: user, Stdout: io.MultiWriter(w, moved), MustProgress: true}
		return b.builtin(ctx, path, pack)
	})
}

// WriteTree unpacks an archive like ReadTree's into the directory at path or, if there is none, as path.
func (b *Box) WriteTree(ctx context.Context, path string, r io.Reader, user string) error {
	absolute := b.resolve(path)
	return b.recorder.Transfer(audit.Transfer{Op: "write-tree", Path: absolute, User: user}, func(moved io.Writer) error {
		unpack := client.Command{Args: []string{"unpack", absolute}, User: user, Stdin: io.TeeReader(r, moved), MustProgress: true}
		return b.builtin(ctx, path, unpack)
	})
}

func (b *Box) resolve(path string) string { return b.first.client.Resolve(path) }
