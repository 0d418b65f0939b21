package state

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
)

func (r *Run) recordsDir() string { return filepath.Join(r.dir, "sandboxes") }

func (r *Run) recordPath(id string) string { return filepath.Join(r.recordsDir(), id+".json") }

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
	entries, _ := os.ReadDir(r.recordsDir())
	for _, e := range entries {
		id, ok := strings.CutSuffix(e.Name(), ".json")
		if !ok {
			continue
		}
		data, err := os.ReadFile(r.recordPath(id))
		var record T
		if err == nil && json.Unmarshal(data, &record) == nil {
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
