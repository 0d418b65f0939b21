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

// The lock is the first thing in a run's folder, and the last. It gets its name
// only once it is locked, or others could claim a run that is just beginning.
const (
	lockFile    = "lock"
	pendingLock = "lock.new"
)

// Begin creates a run that is alive until End or the end of the process.
func Begin(root string) (*Run, error) {
	for tries := 1; ; tries++ {
		r := newRun(root, NewID())
		err := r.begin()
		if err == nil {
			return r, nil
		}
		// What is missing, somebody's Prune took.
		if endErr := r.End(); !errors.Is(err, fs.ErrNotExist) || tries == 1000 {
			return nil, errors.Join(fmt.Errorf("%w; set PADDOCK_STATE_DIR to a folder of yours on a local disk that has room", err), endErr)
		}
	}
}

func (r *Run) begin() error {
	pending := filepath.Join(r.dir, pendingLock)
	r.lock = flock.New(pending)
	err := os.MkdirAll(r.dir, 0o700)
	if err == nil {
		err = r.lock.Lock()
	}
	if err == nil {
		err = os.Rename(pending, filepath.Join(r.dir, lockFile))
	}
	if err == nil {
		err = os.Mkdir(filepath.Join(r.dir, "sandboxes"), 0o700)
	}
	return err
}

// Prune removes the folder of a run that has no lock, as when its process died
// in Begin or End. It leaves any other run alone.
func (r *Run) Prune() {
	_ = os.Remove(filepath.Join(r.dir, pendingLock))
	_ = os.Remove(r.dir)
}

// Claim takes over a dead run, to be followed by End, Shelve or Abandon. It
// reports false for a run that is, or may be, alive.
func (r *Run) Claim() bool {
	// Somebody who only asks whether it is alive holds the lock for a moment.
	for range 100 {
		if claimed, _ := r.lock.TryLock(); claimed || r.Alive() {
			return claimed
		}
		time.Sleep(10 * time.Millisecond)
	}
	return false
}

// Alive reports whether the run's owner, or someone cleaning up after it, is at work.
func (r *Run) Alive() bool {
	dead, _ := r.lock.TryRLock()
	r.Abandon()
	return !dead
}

// Abandon lets go of the run and leaves its folder for a later cleanup.
func (r *Run) Abandon() { _ = r.lock.Unlock() }

// ErrUnsettled is returned by a sweep that removed all that there is, while more may yet appear.
var ErrUnsettled = errors.New("something that the run asked for may still be on its way")

// Shelve is Abandon for a run whose sandboxes are gone, after ErrUnsettled.
func (r *Run) Shelve() error {
	defer r.Abandon()
	return os.RemoveAll(filepath.Join(r.dir, "sandboxes"))
}

// End deletes the run. The lock goes last, so that an interrupted End can be claimed.
func (r *Run) End() error {
	defer r.Abandon()
	entries, _ := os.ReadDir(r.dir)
	for _, e := range entries {
		if e.Name() == lockFile {
			continue
		} else if err := os.RemoveAll(filepath.Join(r.dir, e.Name())); err != nil {
			return err
		}
	}
	return os.RemoveAll(r.dir)
}
