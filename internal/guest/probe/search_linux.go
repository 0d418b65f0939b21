package probe

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// searchBudget is how many entries are looked at below each root, breadth first.
const searchBudget = 4000

// Search reports the sockets, devices and cluster tokens in the usual directories
// and at every mount. It goes by names and types, and opens none of them. As the
// control it first plants a socket and a token, and removes them afterwards.
func Search([]string) error {
	if dir := plantControls(); dir != "" {
		defer os.RemoveAll(dir)
		report("planted", dir)
	}
	roots := searchRoots()
	for _, root := range roots {
		top, _, _ := strings.Cut(root[1:], "/")
		if top != "proc" && top != "sys" {
			searchBelow(root, roots)
		}
	}
	for line := range strings.Lines(readHead("/proc/net/unix")) {
		const pathField = 7
		if fields := strings.Fields(line); len(fields) > pathField {
			report("bound", fields[pathField])
		}
	}
	return nil
}

// searchRoots lists the usual directories for sockets and tokens, and every mount point other than "/".
func searchRoots() []string {
	roots := []string{"/dev", "/run", "/var/run", "/tmp", "/var/lib", "/var/snap"}
	for line := range strings.Lines(readHead("/proc/self/mountinfo")) {
		const mountPointField = 4
		fields := strings.Fields(line)
		if len(fields) <= mountPointField {
			continue
		}
		// The kernel writes spaces and the like as octal escapes, which Unquote understands.
		mountPoint, err := strconv.Unquote(`"` + strings.ReplaceAll(fields[mountPointField], `"`, `\"`) + `"`)
		if err == nil && mountPoint != "/" {
			roots = append(roots, mountPoint)
		}
	}
	slices.Sort(roots)
	return slices.Compact(roots)
}

// plantControls makes a socket and a token in a new directory, and returns that. It returns "" if nowhere is writable.
func plantControls() string {
	for _, parent := range []string{"/dev/shm", "/tmp", "/run", "/dev"} {
		dir, err := os.MkdirTemp(parent, ".paddock-control-")
		if err != nil {
			continue
		}
		if fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err == nil {
			_ = unix.Bind(fd, &unix.SockaddrUnix{Name: dir + "/docker.sock"})
			_ = unix.Close(fd)
		}
		_ = os.Mkdir(dir+"/serviceaccount", 0o700)
		_ = os.WriteFile(dir+"/serviceaccount/token", nil, 0o600)
		return dir
	}
	return ""
}

// searchBelow searches one root. It skips the other roots, which each get a search and a budget of their own.
func searchBelow(root string, roots []string) {
	info, err := os.Lstat(root)
	if err != nil {
		return
	}
	if !info.IsDir() {
		reportFile(root, info.Mode())
		return
	}
	queue := []string{root}
	budget := searchBudget
	for len(queue) > 0 {
		dirName := queue[0]
		queue = queue[1:]
		dir, err := os.OpenFile(dirName, os.O_RDONLY|unix.O_DIRECTORY, 0)
		if err != nil {
			continue
		}
		entries, _ := dir.ReadDir(budget)
		dir.Close()
		for _, entry := range entries {
			file := path.Join(dirName, entry.Name())
			// A projected volume keeps its files in a directory whose name starts with two dots, and links to them.
			if slices.Contains(roots, file) || strings.HasPrefix(entry.Name(), "..") {
				continue
			}
			if entry.IsDir() {
				queue = append(queue, file)
			} else {
				reportFile(file, entry.Type())
			}
		}
		budget -= len(entries)
		if budget == 0 {
			report("cut", root) // there may be more entries
			return
		}
	}
}

// reportFile reports a file if it is a socket, a device or a token.
func reportFile(file string, mode fs.FileMode) {
	var stat unix.Stat_t
	switch {
	case mode&fs.ModeSocket != 0:
		report("socket", file)
	case mode&fs.ModeDevice != 0 && unix.Lstat(file, &stat) == nil:
		class := "b"
		if mode&fs.ModeCharDevice != 0 {
			class = "c"
		}
		report("device", file, fmt.Sprintf("%s %d:%d", class, unix.Major(stat.Rdev), unix.Minor(stat.Rdev)))
	case isToken(file):
		report("token", file)
	}
}

// isToken reports whether a file's name and neighbours mark it as a credential for a cluster or a cloud.
func isToken(file string) bool {
	dir, name := path.Split(file)
	hasSibling := func(name string) bool { return unix.Access(dir+name, unix.F_OK) == nil }
	switch name {
	case "token":
		return strings.Contains(dir, "serviceaccount") || hasSibling("ca.crt") || hasSibling("..data")
	case "azure-identity-token", "eks-pod-identity-token", "kubelet.conf", "kubeconfig", "k3s.yaml":
		return true
	}
	return false
}
