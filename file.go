package paddock

import (
	"context"
	"io"

	"paddock/internal/guest/client"
	"paddock/internal/run/box"
)

// DefaultReadLimit is the largest file that ReadFile returns by default: 100 MiB.
const DefaultReadLimit = client.DefaultReadLimit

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

// TreeOptions adjust ReadTree and WriteTree.
type TreeOptions struct {
	// User is as in [Command].
	User string
}

// ReadFile returns the whole of a regular file. A relative path starts at the
// box's working directory. Errors about the file are a *fs.PathError.
func (b *Box) ReadFile(ctx context.Context, path string, options ReadOptions) (data []byte, err error) {
	return b.impl().ReadFile(ctx, path, box.ReadOptions{
		ReadOptions: client.ReadOptions{User: options.User, Limit: options.Limit, RootFallback: options.RootFallback},
		Scoring:     options.Scoring,
	})
}

// WriteFile creates or overwrites a regular file, and the directories above it. An
// existing file keeps its owner and mode. If WriteFile returns nil, all of
// content is there; after an error, part of it may be.
func (b *Box) WriteFile(ctx context.Context, path string, content io.Reader, options WriteOptions) error {
	return b.impl().WriteFile(ctx, path, content, box.WriteOptions(options))
}

// ReadTree writes a file, or a directory and all below it, to w as a tar archive.
// The archive comes from the box: it may hold anything, and need not end, so w
// should fail when it has had enough. A copy that stalls is an *UnavailableError.
func (b *Box) ReadTree(ctx context.Context, path string, w io.Writer, options TreeOptions) error {
	return b.impl().ReadTree(ctx, path, w, options.User)
}

// WriteTree unpacks an archive like ReadTree's into the directory at path or, if
// there is none, as path. The files belong to the user.
func (b *Box) WriteTree(ctx context.Context, path string, r io.Reader, options TreeOptions) error {
	return b.impl().WriteTree(ctx, path, r, options.User)
}
