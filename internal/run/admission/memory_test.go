package admission

import (
	"os"
	"path/filepath"
	"testing"
)

// writeFiles makes a directory with these files, and returns its path.
func writeFiles(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, content := range files {
		file := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte(content+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestMemoryLimitsOfBothCgroupVersions(t *testing.T) {
	root := writeFiles(t, map[string]string{
		"a/b/memory.max":   "max",
		"a/memory.max":     "1000",
		"a/memory.current": "900",
		"a/memory.stat":    "anon 700\nactive_file 50\ninactive_file 150",

		"memory/c/memory.limit_in_bytes": "500",
		"memory/c/memory.usage_in_bytes": "400",
		"memory/c/memory.stat":           "inactive_file 1\ntotal_inactive_file 20",
		"memory/memory.limit_in_bytes":   "9223372036854771712",
	})
	for groups, want := range map[string]int64{"0::/a/b\n": 300, "5:cpu:/a\n4:memory:/c\n": 120} {
		if found := findMemoryLimits(root, groups, 2000); len(found) != 1 || found[0].free() != want {
			t.Errorf("%q: got %+v, want one with %d free", groups, found, want)
		}
	}
}
