// Package state records on disk which runs exist and what each owns.
//
// A run has a folder, and is alive while its process holds the lock in it. The
// kernel drops the lock however the process ends, so a dead run is never
// mistaken for a live one, nor the reverse.
package state

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

// The version of the layout is in the folder's name, so a release never
// touches runs that it cannot read.
const runsFolder = "runs-v1"

// Dir returns the folder for runs.
func Dir() (string, error) { return userDir("PADDOCK_STATE_DIR", "XDG_STATE_HOME", ".local/state") }

// CacheDir returns the folder for images and unpacked programs.
func CacheDir() (string, error) { return userDir("PADDOCK_CACHE_DIR", "XDG_CACHE_HOME", ".cache") }

func userDir(own, xdg, inHome string) (string, error) {
	if dir := os.Getenv(own); dir != "" {
		return filepath.Abs(dir)
	}
	if dir := os.Getenv(xdg); filepath.IsAbs(dir) {
		return filepath.Join(dir, "paddock"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w; set it or %s", err, own)
	}
	return filepath.Join(home, inHome, "paddock"), nil
}

// NewID returns a random name for a run or a sandbox.
func NewID() string {
	var id [6]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

// A Run is one run's folder.
type Run struct {
	ID   string
	dir  string
	lock *flock.Flock
}

func newRun(root, id string) *Run {
	dir := filepath.Join(root, runsFolder, id)
	// Without O_CREATE, so that looking at a run never revives it.
	return &Run{ID: id, dir: dir, lock: flock.New(filepath.Join(dir, lockFile), flock.SetFlag(os.O_RDWR))}
}

// Runs lists every run under root, alive or not.
func Runs(root string) ([]*Run, error) {
	entries, err := os.ReadDir(filepath.Join(root, runsFolder))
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
func Socket(root, id string) string { return filepath.Join(root, runsFolder, id, "api.sock") }

// BackendDir is the folder that a backend may fill for this run.
func (r *Run) BackendDir(name string) string { return filepath.Join(r.dir, "backends", name) }

// Backends lists the backends that have a folder.
func (r *Run) Backends() (names []string, err error) {
	entries, err := os.ReadDir(r.BackendDir(""))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names, err
}

func (r *Run) recordPath(id string) string { return filepath.Join(r.dir, "sandboxes", id+".json") }

// Save records a sandbox.
func (r *Run) Save(id string, record any) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return WriteFile(r.recordPath(id), data)
}

// Forget deletes a sandbox's record.
func (r *Run) Forget(id string) { _ = os.Remove(r.recordPath(id)) }

// Records returns the readable records of a run.
func Records[T any](r *Run) (records []T) {
	entries, _ := os.ReadDir(filepath.Join(r.dir, "sandboxes"))
	for _, e := range entries {
		id, ok := strings.CutSuffix(e.Name(), ".json")
		var record T
		if data, err := os.ReadFile(r.recordPath(id)); ok && err == nil && json.Unmarshal(data, &record) == nil {
			records = append(records, record)
		}
	}
	return records
}

// WriteFile replaces a file so that no reader sees half of it.
func WriteFile(name string, data []byte) error {
	temp := name + "." + NewID()
	err := os.WriteFile(temp, data, 0o600)
	if err == nil {
		err = os.Rename(temp, name)
	}
	if err != nil {
		_ = os.Remove(temp)
	}
	return err
}
