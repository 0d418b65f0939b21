//go:build linux

package guest

import (
	"errors"
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"paddock/internal/wire"
)

var (
	errIrregular = &refusal{wire.ErrIrregular, "not a regular file"}
	errTooLarge  = &refusal{wire.ErrTooLarge, "file is larger than the limit"}
)

// A file is open for the host to read or to write.
type file struct {
	f    *os.File
	size int64 // when it was opened; only a hint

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
		f, err = openRegular(unix.AT_FDCWD, r.Path, unix.O_RDONLY)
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
	return &file{f: f, size: info.Size()}, nil
}

// openRegular refuses the kinds of file that could block or never end, apart
// from the null device, which does neither.
func openRegular(dir int, path string, flags int) (*os.File, error) {
	fd, err := unix.Openat(dir, path, flags|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0o666)
	if errors.Is(err, unix.ENXIO) {
		return nil, errIrregular
	} else if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	err = unix.Fstat(fd, &stat)
	switch kind := stat.Mode & unix.S_IFMT; {
	case err != nil:
	case kind == unix.S_IFREG, kind == unix.S_IFCHR && stat.Rdev == unix.Mkdev(1, 3):
		return os.NewFile(uintptr(fd), path), nil
	case kind == unix.S_IFDIR:
		err = unix.EISDIR
	default:
		err = errIrregular
	}
	_ = unix.Close(fd)
	return nil, err
}

// create writes in place, as a shell's ">" does, so that an existing file
// keeps its owner, mode and links.
func create(path string) (*os.File, error) {
	const flags = unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC
	f, err := openRegular(unix.AT_FDCWD, path, flags)
	if !errors.Is(err, unix.ENOENT) {
		return f, err
	}
	if err := os.MkdirAll(path[:strings.LastIndexByte(path, '/')+1], 0o777); err != nil {
		return nil, err
	}
	return openRegular(unix.AT_FDCWD, path, flags)
}

// openRootOnly opens a file that root wrote, on behalf of a caller whose
// ordinary user was refused. That user chose what the path leads to, so it may
// not pass through a symbolic link, be a hard link, or be the kernel's own.
func openRootOnly(path string) (*os.File, error) {
	const walk = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	parts := strings.Split(path, "/")
	dir, err := unix.Open("/", walk, 0)
	for _, part := range parts[:len(parts)-1] {
		if err == nil && part != "" {
			parent := dir
			dir, err = unix.Openat(parent, part, walk, 0)
			_ = unix.Close(parent)
		}
	}
	if err != nil {
		return nil, unix.EACCES
	}
	defer unix.Close(dir)
	f, err := openRegular(dir, parts[len(parts)-1], unix.O_RDONLY|unix.O_NOFOLLOW)
	if errors.Is(err, unix.ENOENT) {
		return nil, err
	} else if err != nil {
		return nil, unix.EACCES
	}
	var stat unix.Stat_t
	var fs unix.Statfs_t
	control(f, func(fd int) { err = errors.Join(unix.Fstat(fd, &stat), unix.Fstatfs(fd, &fs)) })
	if err != nil || stat.Uid != 0 || stat.Nlink != 1 || fs.Type == unix.PROC_SUPER_MAGIC || fs.Type == unix.SYSFS_MAGIC {
		f.Close()
		return nil, unix.EACCES
	}
	return f, nil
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
	n, err := f.f.ReadAt(data, r.Offset)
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
