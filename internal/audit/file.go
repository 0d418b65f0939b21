package audit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/gofrs/flock"
)

// origin is the Previous of a first record.
var origin = strings.Repeat("0", 64)

// A file is a chain of lines on disk. Its writer holds a lock on it, which the
// kernel drops however the process ends.
type file struct {
	*os.File
	lock     *flock.Flock
	size     int64
	sequence uint64
	head     string // the hash of the last line
	// hasPartialLine says that a failed write left bytes beyond size.
	hasPartialLine bool
	line           []byte // a buffer for append
	syncDir        sync.Once
}

// createFile gives the file its name only once it is locked and has a first line.
func createFile(path string, first []byte) (*file, error) {
	pending := path + ".new"
	opened, err := os.OpenFile(pending, os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	f := &file{File: opened, lock: flock.New(pending, flock.SetFlag(os.O_RDWR)), head: origin}
	if err = f.lock.Lock(); err == nil {
		err = f.append(first)
	}
	if err == nil {
		err = os.Rename(pending, path)
	}
	if err != nil {
		closeErr := f.close()
		removeErr := os.Remove(pending)
		return nil, errors.Join(err, closeErr, removeErr)
	}
	return f, nil
}

// append adds a whole line or nothing.
func (f *file) append(body []byte) error {
	if f.hasPartialLine {
		if err := f.Truncate(f.size); err != nil {
			return err
		}
		f.hasPartialLine = false
	}
	f.line = fmt.Appendf(f.line[:0], "{\"v\":%d,\"seq\":%d,\"prev\":\"%s\",%s\n", Version, f.sequence+1, f.head, body)
	if _, err := f.Write(f.line); err != nil {
		truncateErr := f.Truncate(f.size)
		f.hasPartialLine = truncateErr != nil
		return err
	}
	f.size += int64(len(f.line))
	f.sequence++
	f.head = hash(f.line[:len(f.line)-1])
	return nil
}

// sync makes sure that what was written will be found at path after a power cut.
func (f *file) sync(path string) error {
	if err := f.Sync(); err != nil {
		return err
	}
	f.syncDir.Do(func() {
		if dir, err := os.Open(filepath.Dir(path)); err == nil {
			_ = dir.Sync() // not every file system can sync a directory
			dir.Close()
		}
	})
	ours, err := f.Stat()
	if err != nil {
		return err
	}
	if named, err := os.Stat(path); err != nil || !os.SameFile(ours, named) {
		return errors.New("it was deleted or replaced")
	}
	return nil
}

func (f *file) close() error {
	closeErr := f.Close()
	unlockErr := f.lock.Unlock()
	return errors.Join(closeErr, unlockErr)
}

// Live reports whether a run is still writing the log at path.
func Live(path string) bool {
	lock := flock.New(path, flock.SetFlag(os.O_RDONLY))
	free, err := lock.TryRLock()
	_ = lock.Unlock()
	return err == nil && !free
}
