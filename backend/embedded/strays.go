//go:build linux

package embedded

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// killStrays ends gVisor's processes for the boxes below dir. They die with runsc,
// except for a moment as they start, and a user may have no cgroup to find them by.
func killStrays(dir string) {
	ours := func(pid string) bool {
		text, _ := os.ReadFile(filepath.Join("/proc", pid, "cmdline"))
		args := strings.Split(string(text), "\x00")
		return strings.HasPrefix(filepath.Base(args[0]), "runsc") &&
			slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--panic-log="+dir+"/") })
	}
	entries, _ := os.ReadDir("/proc")
	for _, e := range entries {
		pid, err := strconv.Atoi(e.Name())
		if err != nil || !ours(e.Name()) {
			continue
		}
		// The second look is at the process that the handle is for, whatever has its id later.
		if process, err := os.FindProcess(pid); err == nil {
			if ours(e.Name()) {
				_ = process.Kill()
			}
			_ = process.Release()
		}
	}
}
