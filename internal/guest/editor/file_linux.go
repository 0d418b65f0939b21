package editor

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"unicode/utf8"
)

// maxFileSize is the largest file that is read.
const maxFileSize = 4 << 20

// declinedTrees hold files that depend on which process looks, or that the editor itself keeps.
var declinedTrees = []string{"/proc/", "/sys/", "/dev/", historyPrefix}

// resolve returns the absolute path of a name, without links. It accepts only a regular
// file, or a name that is missing from a folder that exists.
func resolve(name string) (resolved string, exists, ok bool) {
	if !path.IsAbs(name) {
		workDir, err := syscall.Getwd()
		if err != nil {
			return "", false, false
		}
		name = workDir + "/" + name
	}
	info, err := os.Lstat(name)
	exists = err == nil
	if exists {
		if resolved, err = filepath.EvalSymlinks(name); err == nil {
			info, err = os.Lstat(resolved)
		}
		ok = err == nil && info.Mode().IsRegular()
	} else if errors.Is(err, syscall.ENOENT) {
		dir, base := path.Split(name)
		dir, err = filepath.EvalSymlinks(dir)
		resolved = path.Join(dir, base)
		ok = err == nil
	}
	for _, tree := range declinedTrees {
		ok = ok && !strings.HasPrefix(resolved, tree)
	}
	return resolved, exists, ok && utf8.ValidString(resolved)
}

// readRegular returns the content of a regular file of at most limit bytes.
func readRegular(name string, limit int64) (string, *syscall.Stat_t, error) {
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return "", nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > limit {
		return "", nil, syscall.EINVAL
	}
	var content strings.Builder
	content.Grow(int(info.Size()))
	if size, err := io.Copy(&content, io.LimitReader(file, limit+1)); err != nil || size > limit {
		return "", nil, syscall.EINVAL
	}
	return content.String(), info.Sys().(*syscall.Stat_t), nil
}

// readText reads a file as Python does in text mode, which makes every line end with "\n".
func readText(name string) (string, bool) {
	text, _, err := readRegular(name, maxFileSize)
	if err != nil || !utf8.ValidString(text) {
		return "", false
	}
	text = strings.ReplaceAll(text, "\r\n", "\n")
	return strings.ReplaceAll(text, "\r", "\n"), true
}

type changeKind int

const (
	creation    changeKind = iota
	rewrite                // an edit of a file that exists
	restoration            // undoes a rewrite
	removal                // undoes a creation
)

// A change is what a call does to one file, with the history as it is afterwards.
type change struct {
	kind    changeKind
	path    string
	text    string
	history *history
}

// apply makes the change. Unless it has begun, it has changed nothing.
func (c *change) apply() (begun bool, err error) {
	if c.kind == removal {
		if syscall.Unlink(c.path) != nil {
			return false, nil
		}
		c.history.save()
		return true, nil
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_TRUNC
	if c.kind == creation {
		flags |= os.O_EXCL
	}
	file, err := os.OpenFile(c.path, flags, 0o666)
	if err != nil {
		return false, nil // Inspect's program meets the error again, and reports it.
	}
	// An undo uses up its entry even if the write fails, and an edit makes one only if it succeeds.
	if c.kind == restoration {
		c.history.save()
	}
	_, err = file.WriteString(c.text)
	err = errors.Join(err, file.Close())
	if err == nil && c.kind != restoration {
		c.history.save()
	}
	return true, err
}

// pythonError words the error of a write as Python does.
func pythonError(err error) string {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		errno = syscall.EIO
	}
	message := errno.Error()
	return fmt.Sprintf("[Errno %d] %s%s", int(errno), strings.ToUpper(message[:1]), message[1:])
}
