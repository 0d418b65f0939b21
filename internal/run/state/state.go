// Package state records on disk which runs exist and what each owns.
//
// A run has a directory, and is alive while its process holds the lock in it. The
// kernel drops the lock however the process ends, so a dead run is never
// mistaken for a live one, nor the reverse.
package state

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// The version of the layout is in the directory's name, so a release never
// touches runs that it cannot read.
const runsDir = "runs-v1"

// NewID returns a random name for a run or a sandbox.
func NewID() string {
	var id [6]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

// A Run is one run's directory.
type Run struct {
	ID   string
	dir  string
	lock *flock.Flock
}

func newRun(root, id string) *Run {
	dir := filepath.Join(root, runsDir, id)
	// The lock is opened without O_CREATE, so that looking at a run never revives it.
	return &Run{ID: id, dir: dir, lock: flock.New(filepath.Join(dir, lockFile), flock.SetFlag(os.O_RDWR))}
}

// Runs lists every run under root, alive or not.
func Runs(root string) ([]*Run, error) {
	entries, err := os.ReadDir(filepath.Join(root, runsDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var runs []*Run
	for _, e := range entries {
		if e.IsDir() {
			runs = append(runs, newRun(root, e.Name()))
		}
	}
	return runs, err
}

// Socket is where the run serves its API, if it does.
func (r *Run) Socket() string { return Socket(filepath.Dir(filepath.Dir(r.dir)), r.ID) }

// Socket is Run.Socket by the run's id.
func Socket(root, id string) string { return filepath.Join(root, runsDir, id, "api.sock") }

func (r *Run) backendDirs() RecordDir { return RecordDir(r.dir).Subdir("backends") }

// BackendDir is the directory that a backend may fill for this run.
func (r *Run) BackendDir(name string) RecordDir { return r.backendDirs().Subdir(name) }

// Backends lists the backends that have a directory.
func (r *Run) Backends() ([]string, error) { return r.backendDirs().Subdirs() }
