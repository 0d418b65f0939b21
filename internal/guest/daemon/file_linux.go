package daemon

import (
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

func errnoName(errno unix.Errno) string { return unix.ErrnoName(errno) }

func openToRead(path string) (*os.File, error) {
	return openRegular(unix.AT_FDCWD, path, unix.O_RDONLY)
}

func readerOf(f *os.File) io.ReaderAt { return f }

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
