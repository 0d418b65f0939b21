package daemon

import (
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/socket"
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
	}
	if err != nil {
		return nil, err
	}
	if err := checkRegular(fd); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

func checkRegular(fd int) error {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	kind := stat.Mode & unix.S_IFMT
	isNull := kind == unix.S_IFCHR && stat.Rdev == unix.Mkdev(1, 3)
	switch {
	case kind == unix.S_IFREG, isNull:
		return nil
	case kind == unix.S_IFDIR:
		return unix.EISDIR
	default:
		return errIrregular
	}
}

// openToWrite creates or empties a file, and makes the directories above it. It writes
// in place, as a shell's ">" does, so that an existing file keeps its owner, mode and links.
func openToWrite(path string) (*os.File, error) {
	const flags = unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC
	f, err := openRegular(unix.AT_FDCWD, path, flags)
	if !errors.Is(err, unix.ENOENT) {
		return f, err
	}
	parent := path[:strings.LastIndexByte(path, '/')+1]
	if err := os.MkdirAll(parent, 0o777); err != nil {
		return nil, err
	}
	return openRegular(unix.AT_FDCWD, path, flags)
}

// openRootOnly opens a file that root wrote, on behalf of a caller whose
// ordinary user was refused. That user chose what the path leads to, so it may
// not pass through a symbolic link, be a hard link, or be the kernel's own.
func openRootOnly(path string) (*os.File, error) {
	parts := strings.Split(path, "/")
	dir, err := openDirWithoutLinks(parts[:len(parts)-1])
	if err != nil {
		return nil, unix.EACCES
	}
	defer unix.Close(dir)
	f, err := openRegular(dir, parts[len(parts)-1], unix.O_RDONLY|unix.O_NOFOLLOW)
	if errors.Is(err, unix.ENOENT) {
		return nil, err
	}
	if err != nil {
		return nil, unix.EACCES
	}
	allowed := false
	socket.Control(f, func(fd int) { allowed = isRootsOwnFile(fd) })
	if !allowed {
		f.Close()
		return nil, unix.EACCES
	}
	return f, nil
}

// openDirWithoutLinks walks down from "/" through the names, and fails at a symbolic link.
func openDirWithoutLinks(names []string) (fd int, err error) {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	dir, err := unix.Open("/", flags, 0)
	if err != nil {
		return -1, err
	}
	for _, name := range names {
		if name == "" {
			continue
		}
		next, err := unix.Openat(dir, name, flags, 0)
		_ = unix.Close(dir)
		if err != nil {
			return -1, err
		}
		dir = next
	}
	return dir, nil
}

// isRootsOwnFile reports whether a file belongs to root, has only one name, and is not in /proc or /sys.
func isRootsOwnFile(fd int) bool {
	var stat unix.Stat_t
	var fs unix.Statfs_t
	if unix.Fstat(fd, &stat) != nil || unix.Fstatfs(fd, &fs) != nil {
		return false
	}
	return stat.Uid == 0 && stat.Nlink == 1 && fs.Type != unix.PROC_SUPER_MAGIC && fs.Type != unix.SYSFS_MAGIC
}
