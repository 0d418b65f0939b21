package daemon

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// searchBudget is how many entries are looked at below each place, nearest first.
const searchBudget = 4000

// runSearch tells of the sockets, devices and cluster tokens in the usual places
// and at every mount. It goes by names and types, and opens none of them. As the
// control it first plants a socket and a token, and removes them afterwards.
func runSearch([]string) error {
	if dir := plant(); dir != "" {
		defer os.RemoveAll(dir)
		tell("planted", dir)
	}
	places := []string{"/dev", "/run", "/var/run", "/tmp", "/var/lib", "/var/snap"}
	for line := range strings.Lines(head("/proc/self/mountinfo")) {
		if f := strings.Fields(line); len(f) > 4 {
			// A space or the like is written in octal.
			if at, err := strconv.Unquote(`"` + strings.ReplaceAll(f[4], `"`, `\"`) + `"`); err == nil && at != "/" {
				places = append(places, at)
			}
		}
	}
	slices.Sort(places)
	places = slices.Compact(places)
	for _, place := range places {
		if first, _, _ := strings.Cut(place[1:], "/"); first != "proc" && first != "sys" {
			search(place, places)
		}
	}
	for line := range strings.Lines(head("/proc/net/unix")) {
		if f := strings.Fields(line); len(f) > 7 {
			tell("bound", f[7])
		}
	}
	return nil
}

func plant() string {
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

// search leaves the other places to their own turn.
func search(place string, others []string) {
	info, err := os.Lstat(place)
	if err != nil {
		return
	}
	var queue []string
	visit := func(file string, kind fs.FileMode) {
		var stat unix.Stat_t
		switch {
		case kind.IsDir():
			queue = append(queue, file)
		case kind&fs.ModeSocket != 0:
			tell("socket", file)
		case kind&fs.ModeDevice != 0 && unix.Lstat(file, &stat) == nil:
			class := map[bool]string{true: "c", false: "b"}[kind&fs.ModeCharDevice != 0]
			tell("device", file, class+" "+strconv.Itoa(int(unix.Major(stat.Rdev)))+":"+strconv.Itoa(int(unix.Minor(stat.Rdev))))
		case isToken(file):
			tell("token", file)
		}
	}
	visit(place, info.Mode())
	for left := searchBudget; len(queue) > 0; queue = queue[1:] {
		if left <= 0 {
			tell("cut", place)
			return
		}
		dir, err := os.OpenFile(queue[0], os.O_RDONLY|unix.O_DIRECTORY, 0)
		if err != nil {
			continue
		}
		entries, _ := dir.ReadDir(left)
		if dir.Close(); len(entries) == left {
			queue = append(queue, "") // there may be more
		}
		left -= len(entries)
		for _, entry := range entries {
			// A projected volume keeps its files in a folder whose name starts with two dots, and links to them.
			if file := path.Join(queue[0], entry.Name()); !slices.Contains(others, file) && !strings.HasPrefix(entry.Name(), "..") {
				visit(file, entry.Type())
			}
		}
	}
}

func isToken(file string) bool {
	dir, name := path.Split(file)
	exists := func(name string) bool { return unix.Access(dir+name, unix.F_OK) == nil }
	return name == "token" && (strings.Contains(dir, "serviceaccount") || exists("ca.crt") || exists("..data")) ||
		slices.Contains([]string{"azure-identity-token", "eks-pod-identity-token", "kubelet.conf", "kubeconfig", "k3s.yaml"}, name)
}
