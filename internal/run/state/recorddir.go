package state

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// A RecordDir is a directory of records: small files that tell a later process what a run has made, and where.
//
// A record is written before what it describes is made, and appears whole or not at all. A reader must still expect
// one that is cut short, since version 0.1.0 wrote some in place and no record is synced to the disk.
// The names and contents of records are a stored format.
type RecordDir string

// Path returns the path of a record or a subdirectory.
func (d RecordDir) Path(name string) string { return filepath.Join(string(d), name) }

// Subdir names a directory in d without creating it.
func (d RecordDir) Subdir(name string) RecordDir { return RecordDir(d.Path(name)) }

// Create makes the directory, unless it exists. Write never does, so that it cannot bring back a run that has ended.
func (d RecordDir) Create() error { return os.MkdirAll(string(d), 0o700) }

// Write creates or replaces a record.
func (d RecordDir) Write(name string, data []byte) error { return WriteFile(d.Path(name), data) }

// WriteJSON creates or replaces a record that holds value.
func (d RecordDir) WriteJSON(name string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return d.Write(name, data)
}

// Read returns a record, and how long ago it was written or touched.
func (d RecordDir) Read(name string) (data []byte, age time.Duration, err error) {
	info, err := os.Stat(d.Path(name))
	if err != nil {
		return nil, 0, err
	}
	data, err = os.ReadFile(d.Path(name))
	return data, time.Since(info.ModTime()), err
}

// ReadJSON decodes a record into value.
func (d RecordDir) ReadJSON(name string, value any) error {
	data, err := os.ReadFile(d.Path(name))
	if err != nil {
		return err
	}
	return json.Unmarshal(data, value)
}

// Touch sets a record's age to zero, if it can.
func (d RecordDir) Touch(name string) { _ = os.Chtimes(d.Path(name), time.Time{}, time.Now()) }

// Remove deletes a record, if it can. One that stays only makes a sweep look for something that has gone.
func (d RecordDir) Remove(name string) { _ = os.Remove(d.Path(name)) }

// Records lists the records by name. A directory that does not exist has none.
func (d RecordDir) Records() ([]string, error) {
	return d.list(func(e fs.DirEntry) bool { return !e.IsDir() && !strings.HasSuffix(e.Name(), unfinishedSuffix) })
}

// Subdirs lists the subdirectories by name. A directory that does not exist has none.
func (d RecordDir) Subdirs() ([]string, error) { return d.list(fs.DirEntry.IsDir) }

// list returns the names that it could read, even after an error.
func (d RecordDir) list(wanted func(fs.DirEntry) bool) (names []string, err error) {
	entries, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		if wanted(e) {
			names = append(names, e.Name())
		}
	}
	return names, err
}

// unfinishedSuffix ends the name of a file that WriteFile is writing, or was when its process died.
const unfinishedSuffix = ".tmp"

// WriteFile replaces a file so that no reader sees half of it.
func WriteFile(name string, data []byte) error {
	temp := name + "." + NewID() + unfinishedSuffix
	err := os.WriteFile(temp, data, 0o600)
	if err == nil {
		err = os.Rename(temp, name)
	}
	if err != nil {
		_ = os.Remove(temp)
	}
	return err
}
