package audit

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

const suffix = ".jsonl"

// Dir returns the directory for logs: $PADDOCK_AUDIT_DIR, or else one in stateDir.
func Dir(stateDir string) string {
	return cmp.Or(os.Getenv("PADDOCK_AUDIT_DIR"), filepath.Join(stateDir, "audit-v1"))
}

// An Entry is a log in a directory.
type Entry struct {
	Run     string    `json:"run"`
	Path    string    `json:"path"`
	Bytes   int64     `json:"bytes"`
	Written time.Time `json:"written"`
}

// State is "live", "ended", "unreadable", or "crashed" for a log that has neither a writer nor an end.
func (e Entry) State() string {
	const end = `,"kind":"end"}` + "\n"
	if Live(e.Path) {
		return "live"
	}
	f, err := os.Open(e.Path)
	if err != nil {
		return "unreadable"
	}
	defer f.Close()
	_, _ = f.Seek(-int64(len(end)), io.SeekEnd)
	if last, _ := io.ReadAll(f); string(last) == end {
		return "ended"
	}
	return "crashed"
}

// List returns the logs in dir, the one last written first.
func List(dir string) (logs []Entry, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		run, ok := strings.CutSuffix(e.Name(), suffix)
		if info, err := e.Info(); ok && err == nil && info.Mode().IsRegular() {
			logs = append(logs, Entry{run, filepath.Join(dir, e.Name()), info.Size(), info.ModTime().UTC()})
		}
	}
	slices.SortStableFunc(logs, func(a, b Entry) int { return b.Written.Compare(a.Written) })
	return logs, err
}

// Find returns the path of a log. The name is a file's path, the start of a
// run's id or of a sandbox's, or empty for the latest log that has a sandbox.
func Find(stateDir, name string) (path string, err error) {
	path, _, err = Locate(stateDir, name)
	return path, err
}

// Locate is Find, and also returns the sandbox's id if name stands for one.
func Locate(stateDir, name string) (path, sandbox string, err error) {
	info, err := os.Stat(name)
	if err == nil && !info.IsDir() {
		return name, "", nil
	}
	if strings.ContainsAny(name, "/.") { // no id has these, so it is a path
		return "", "", cmp.Or(err, fmt.Errorf("%s is a folder; name a log in it", name))
	}
	dir := Dir(stateDir)
	logs, err := List(dir)
	if err != nil {
		return "", "", err
	}
	paths := map[string]string{} // by the id that matched
	for _, log := range logs {
		if name == log.Run {
			return log.Path, "", nil
		}
		if name != "" && strings.HasPrefix(log.Run, name) {
			paths[log.Run] = log.Path
		}
	}
	for _, log := range logs {
		enough := false // whether the match is one that no other could make ambiguous
		err := sandboxesIn(log.Path, func(id string) bool {
			if strings.HasPrefix(id, name) {
				paths[id] = log.Path
				sandbox = id
				enough = id == name || name == ""
			}
			return !enough
		})
		switch {
		case errors.Is(err, fs.ErrPermission), errors.Is(err, fs.ErrNotExist): // another user's, or just pruned
		case err != nil:
			return "", "", err
		case enough && name == "":
			return log.Path, "", nil
		case enough:
			return log.Path, sandbox, nil
		}
	}
	ids := slices.Sorted(maps.Keys(paths))
	switch {
	case len(ids) == 1:
		return paths[ids[0]], sandbox, nil
	case len(ids) > 1:
		return "", "", fmt.Errorf("%q could be %s or %s; give more of the id", name, ids[0], ids[1])
	case name == "":
		return "", "", fmt.Errorf("%s has no audit log of a sandbox; start one, or name a file", dir)
	}
	return "", "", fmt.Errorf("%q is no file, and no run or sandbox in %s; \"paddock audit --list\" shows the runs", name, dir)
}

// startOrOpen matches the beginning of a KindStart or KindOpen, and captures its sandbox.
var startOrOpen = regexp.MustCompile(`^\{[^{]*"kind":"(?:start|open)","sandbox":"([^"]+)"`)

// sandboxesIn skims a log for its sandboxes, without checking it.
func sandboxesIn(path string, yield func(id string) bool) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	for lines := scan(f); lines.Scan(); {
		start := lines.Bytes()[:min(len(lines.Bytes()), 256)]
		if !bytes.Contains(start, []byte(`"start"`)) && !bytes.Contains(start, []byte(`"open"`)) {
			continue
		}
		if m := startOrOpen.FindSubmatch(start); m != nil && !yield(string(m[1])) {
			break
		}
	}
	return nil
}
