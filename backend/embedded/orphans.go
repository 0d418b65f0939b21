//go:build linux

package embedded

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// killOrphans ends gVisor's processes for the boxes below dir. They normally die with runsc, but not
// during a moment as they start, and an ordinary user may have no control group to find them by.
func killOrphans(dir string) {
	matches := func(pid string) bool {
		text, _ := os.ReadFile(filepath.Join("/proc", pid, "cmdline"))
		args := strings.Split(string(text), "\x00")
		return strings.HasPrefix(filepath.Base(args[0]), "runsc") &&
			slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--panic-log="+dir+"/") })
	}
	entries, _ := os.ReadDir("/proc")
	for _, e := range entries {
		pid, err := strconv.Atoi(e.Name())
		if err != nil || !matches(e.Name()) {
			continue
		}
		// The id may have been reused since the first check. A handle stays with one process, so the check is repeated with it open.
		if process, err := os.FindProcess(pid); err == nil {
			if matches(e.Name()) {
				_ = process.Kill()
			}
			_ = process.Release()
		}
	}
}
