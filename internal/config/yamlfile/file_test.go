package yamlfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestReadFile(t *testing.T) {
	dir := t.TempDir()
	for name, size := range map[string]int{"largest": maxFileSize, "too-large": maxFileSize + 1} {
		if err := os.WriteFile(filepath.Join(dir, name), make([]byte, size), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if content, err := ReadFile(filepath.Join(dir, "largest")); err != nil || len(content) != maxFileSize {
		t.Errorf("got %d bytes, and the error %v", len(content), err)
	}
	for name, want := range map[string]string{
		"too-large": "is larger than the limit of 4 MiB",
		"missing":   "there is no file",
		".":         "is a folder",
	} {
		if _, err := ReadFile(filepath.Join(dir, name)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}
