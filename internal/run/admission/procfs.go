package admission

import (
	"os"
	"path"
	"strconv"
	"strings"
)

// groupsAbove reads the text of /proc/self/cgroup, and returns the paths of the
// process's own control groups for a controller, and of all groups above those.
func groupsAbove(memberships, controller string) (dirs []string) {
	for line := range strings.Lines(memberships) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || fields[1] != "" && fields[1] != controller || !path.IsAbs(fields[2]) {
			continue
		}
		for dir := fields[2]; dir != "/"; dir = path.Dir(dir) {
			dirs = append(dirs, dir)
		}
		dirs = append(dirs, "/")
	}
	return dirs
}

// readField reads the number after a name at the start of a line.
func readField(file, name string, fallback int64) int64 {
	text, _ := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		if f := strings.Fields(line); len(f) > 1 && f[0] == name {
			if n, err := strconv.ParseInt(f[1], 10, 64); err == nil {
				return n
			}
		}
	}
	return fallback
}

// readNumber reads a file of one number. The file of a limit may be missing, or hold "max".
func readNumber(file string, fallback int64) int64 {
	text, _ := os.ReadFile(file)
	if n, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
		return n
	}
	return fallback
}
