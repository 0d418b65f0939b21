package daemon

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/windows"
)

// errnoName returns the name of the nearest of Linux's errors.
func errnoName(errno syscall.Errno) string {
	switch errno {
	case windows.ERROR_FILE_NOT_FOUND, windows.ERROR_PATH_NOT_FOUND, windows.ERROR_INVALID_DRIVE, windows.ERROR_NOT_READY,
		windows.ERROR_BAD_NETPATH, windows.ERROR_BAD_NET_NAME, windows.ERROR_BAD_PATHNAME, windows.ERROR_DELETE_PENDING:
		return "ENOENT"
	case windows.ERROR_ACCESS_DENIED, windows.ERROR_SHARING_VIOLATION, windows.ERROR_LOCK_VIOLATION, windows.ERROR_USER_MAPPED_FILE,
		windows.ERROR_CANT_ACCESS_FILE, windows.ERROR_PRIVILEGE_NOT_HELD, windows.ERROR_ELEVATION_REQUIRED,
		windows.ERROR_VIRUS_INFECTED, windows.ERROR_VIRUS_DELETED:
		return "EACCES"
	case syscall.EISDIR:
		return "EISDIR"
	case windows.ERROR_DIRECTORY:
		return "ENOTDIR"
	case windows.ERROR_FILE_EXISTS, windows.ERROR_ALREADY_EXISTS:
		return "EEXIST"
	case windows.ERROR_WRITE_PROTECT:
		return "EROFS"
	case windows.ERROR_DISK_FULL, windows.ERROR_HANDLE_DISK_FULL:
		return "ENOSPC"
	case windows.ERROR_DISK_QUOTA_EXCEEDED:
		return "EDQUOT"
	case windows.ERROR_FILE_TOO_LARGE:
		return "EFBIG"
	case windows.ERROR_CANT_RESOLVE_FILENAME:
		return "ELOOP"
	case windows.ERROR_FILENAME_EXCED_RANGE:
		return "ENAMETOOLONG"
	case windows.ERROR_INVALID_NAME, windows.ERROR_INVALID_PARAMETER, syscall.EINVAL:
		return "EINVAL"
	case syscall.ETIMEDOUT:
		return "ETIMEDOUT"
	}
	return "EIO"
}

// openRegular refuses devices and pipes, and locks nobody else out of the file.
func openRegular(path string, access, disposition uint32) (*os.File, error) {
	// This turns a device's reserved name, such as CON, into its real one.
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(path, `\\.\`) {
		return nil, errIrregular
	}
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	h, err := windows.CreateFile(name, access, share, nil, disposition, windows.FILE_ATTRIBUTE_NORMAL, 0)
	if err != nil {
		if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
			err = syscall.EISDIR
		}
		return nil, err
	}
	if kind, _ := windows.GetFileType(h); kind != windows.FILE_TYPE_DISK {
		_ = windows.CloseHandle(h)
		return nil, errIrregular
	}
	return os.NewFile(uintptr(h), path), nil
}

func openToRead(path string) (*os.File, error) {
	return openRegular(path, windows.GENERIC_READ, windows.OPEN_EXISTING)
}

// openRootOnly is never needed, since a guest here has only one user.
func openRootOnly(string) (*os.File, error) { return nil, windows.ERROR_ACCESS_DENIED }

// readerOf closes f, and returns a reader that opens the file for each read. The host releases a file
// only with its next request, and until then an open handle would get in the way of the box's programs.
func readerOf(f *os.File) io.ReaderAt {
	f.Close()
	return reopened(f.Name())
}

// reopened is the path of a file that is opened for each read.
type reopened string

func (path reopened) ReadAt(b []byte, offset int64) (int, error) {
	f, err := openToRead(string(path))
	if err != nil {
		return 0, err
	}
	defer f.Close()
	return f.ReadAt(b, offset)
}

// openToWrite creates or empties a file, and makes the directories above it.
// It writes in place, so that an existing file keeps its owner, rights and attributes.
func openToWrite(path string) (*os.File, error) {
	f, err := openRegular(path, windows.GENERIC_WRITE, windows.OPEN_ALWAYS)
	if errors.Is(err, fs.ErrNotExist) {
		if err := makeParents(path); err != nil {
			return nil, err
		}
		f, err = openRegular(path, windows.GENERIC_WRITE, windows.OPEN_ALWAYS)
	}
	if err != nil {
		return nil, err
	}
	if err := f.Truncate(0); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// makeParents makes the directories above path. Windows gives the same error for a file
// in the way and for a missing drive, so makeParents returns ERROR_DIRECTORY for the former.
func makeParents(path string) error {
	err := os.MkdirAll(filepath.Dir(path), 0o777)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		if info, err := os.Stat(failed.Path); err == nil && !info.IsDir() {
			return windows.ERROR_DIRECTORY
		}
	}
	return err
}
