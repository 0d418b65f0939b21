package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// The lock is the first file made in a run's directory, and the last one removed. It gets its
// name only once it is locked; otherwise another process could claim a run that is just beginning.
const (
	lockFile    = "lock"
	pendingLock = "lock.new"
)

// Begin creates a run that is alive until End or the end of the process.
func Begin(root string) (*Run, error) {
	const maxAttempts = 1000
	for attempt := 1; ; attempt++ {
		r := newRun(root, NewID())
		err := r.begin()
		if err == nil {
			return r, nil
		}
		endErr := r.End()
		// A missing file means that another process's Prune removed it, so a new attempt may succeed.
		if !errors.Is(err, fs.ErrNotExist) || attempt == maxAttempts {
			err = fmt.Errorf("%w; set PADDOCK_STATE_DIR to a folder of yours on a local disk that has room", err)
			return nil, errors.Join(err, endErr)
		}
	}
}

func (r *Run) begin() error {
	pending := filepath.Join(r.dir, pendingLock)
	r.lock = flock.New(pending)
	if err := os.MkdirAll(r.dir, 0o700); err != nil {
		return err
	}
	if err := r.lock.Lock(); err != nil {
		return err
	}
	if err := os.Rename(pending, filepath.Join(r.dir, lockFile)); err != nil {
		return err
	}
	return os.Mkdir(string(r.sandboxRecords()), 0o700)
}

// Prune removes the directory of a run that has no lock, as when its process died
// in Begin or End. It leaves any other run alone.
func (r *Run) Prune() {
	_ = os.Remove(filepath.Join(r.dir, pendingLock))
	_ = os.Remove(r.dir)
}

// Claim takes over a dead run, to be followed by End, Shelve or Abandon. It
// reports false for a run that is, or may be, alive.
func (r *Run) Claim() bool {
	// A process that only asks whether the run is alive holds the lock for a moment, so one attempt is not enough.
	for range 100 {
		if claimed, _ := r.lock.TryLock(); claimed {
			return true
		}
		if r.Alive() {
			return false
		}
		time.Sleep(10 * time.Millisecond)
	}
	return false
}

// Alive reports whether the run's owner, or a process that cleans up after it, holds its lock.
func (r *Run) Alive() bool {
	dead, _ := r.lock.TryRLock()
	r.Abandon()
	return !dead
}

// Abandon unlocks the run and leaves its directory for a later cleanup.
func (r *Run) Abandon() { _ = r.lock.Unlock() }

// ErrUnsettled is returned by a sweep that removed everything it found, while more may yet appear.
var ErrUnsettled = errors.New("something that the run asked for may still be on its way")

// Shelve is Abandon for a run whose sandboxes are gone, after ErrUnsettled.
func (r *Run) Shelve() error {
	defer r.Abandon()
	return os.RemoveAll(string(r.sandboxRecords()))
}

// End deletes the run. The lock goes last, so that an interrupted End can be claimed.
func (r *Run) End() error {
	defer r.Abandon()
	entries, _ := os.ReadDir(r.dir)
	for _, e := range entries {
		if e.Name() == lockFile {
			continue
		}
		if err := os.RemoveAll(filepath.Join(r.dir, e.Name())); err != nil {
			return err
		}
	}
	return os.RemoveAll(r.dir)
}
