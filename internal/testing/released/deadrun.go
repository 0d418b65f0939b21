// Package released tests that what the last release offered and stored still works.
package released

import (
	"os"
	"path/filepath"
	"testing"

	"paddock"
	"paddock/backend"
)

// The ids of the run that CleanUpDeadRun lays out, and of its one sandbox.
const (
	RunID     = "0123456789ab"
	SandboxID = "ba9876543210"
)

// CleanUpDeadRun lays out a state directory as a killed run of version 0.1.0 left it, and has Paddock clean that up.
// The records are the backend's files, by their paths in its directory. The test fails unless the run is gone afterwards.
func CleanUpDeadRun(t *testing.T, b backend.Backend, records map[string]string) {
	t.Helper()
	stateDir := t.TempDir()
	runDir := filepath.Join(stateDir, "runs-v1", RunID)
	write := func(name, text string) {
		path := filepath.Join(runDir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("lock", "")
	write("sandboxes/"+SandboxID+".json", `{"id":"`+SandboxID+`","run":"`+RunID+`","backend":"`+b.Name()+`"}`)
	for name, text := range records {
		write(filepath.Join("backends", b.Name(), name), text)
	}

	removed, err := paddock.Cleanup(t.Context(), paddock.Options{Backends: []backend.Backend{b}, StateDir: stateDir})
	if err != nil || len(removed) != 1 || removed[0].ID != SandboxID {
		t.Fatalf("the cleanup removed %v, with the error %v", removed, err)
	}
	if _, err := os.Stat(runDir); err == nil {
		t.Error("the run is still on record")
	}
}
