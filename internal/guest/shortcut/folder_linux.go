package shortcut

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/wire"
)

// Further positions in Call.Args of the arguments of the script that Verify also stands for.
const (
	folderCreate  = 6
	folderMode    = 8
	folderCommand = 11
)

// folderModes has the modes that a service asks for: of its own folders, and of the one that all services share.
var folderModes = map[string]uint32{"700": 0o700, "1777": 0o1777}

// Folder stands for the script that checks a sandbox service's folder, when that also makes the folder, writes a new
// file in it, or removes from it things that are not there. It declines unless all goes well, and returns an exit code.
func Folder(c *Call) int {
	if len(c.Args) < folderCommand {
		return wire.ExitDeclined
	}
	stamp, ok := utilitiesStamp(c.Args[verifyShell], c.Env, "mkdir", "cat", "rm")
	if !ok || !c.matches(stamp) {
		return wire.ExitDeclined
	}
	if user := c.Args[verifyUser]; user != "" && user != strconv.Itoa(os.Geteuid()) {
		return wire.ExitDeclined
	}
	parent := c.Args[verifyParent]
	mode, known := folderModes[c.Args[folderMode]]
	if !known || !isSafeParent(parent) || !isPlainName(c.Args[verifyFolder]) {
		return wire.ExitDeclined
	}

	// If a later step fails, it leaves only what the script would have made too, so the script can still run.
	c.accept(stamp)
	name := parent + "/" + c.Args[verifyFolder]
	if c.Args[folderCreate] == "1" {
		makeFolder(name, mode)
	}
	folder, ok := openFolder(name, mode)
	if !ok {
		return wire.ExitDeclined
	}
	defer unix.Close(folder)
	if !actInFolder(folder, c.Args[folderCommand:], c.Input) {
		return wire.ExitDeclined
	}
	fmt.Fprintln(c.Stderr, verifiedMessage)
	return 0
}

func isPlainName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.Contains(name, "/")
}

// makeFolder makes a folder, unless its name is taken. Only this user and root can replace it, since its parent is safe.
func makeFolder(name string, mode uint32) {
	if unix.Mkdir(name, mode) == nil {
		_ = unix.Chmod(name, mode) // this undoes the umask, and a setgid bit from the parent
	}
}

// openFolder opens a folder that is no link, and has this mode and an owner that the script accepts.
func openFolder(name string, mode uint32) (fd int, ok bool) {
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, false
	}
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) == nil && stat.Mode == unix.S_IFDIR|mode {
		isShared := mode&unix.S_ISVTX != 0
		if int(stat.Uid) == os.Geteuid() || isShared && stat.Uid == 0 {
			return fd, true
		}
	}
	_ = unix.Close(fd)
	return -1, false
}

// actInFolder does what the script's command would, and reports whether it could.
func actInFolder(folder int, command []string, input []byte) bool {
	switch {
	case len(command) == 0:
		return true
	case len(command) == 5 && slices.Equal(command[:4], []string{"sh", "-c", `cat > "$1"`, "sh"}):
		return isPlainName(command[4]) && writeNewFile(folder, command[4], input)
	case len(command) > 3 && slices.Equal(command[:3], []string{"rm", "-rf", "--"}):
		return !slices.ContainsFunc(command[3:], func(name string) bool { return mayExist(folder, name) })
	}
	return false
}

func writeNewFile(folder int, name string, content []byte) bool {
	fd, err := unix.Openat(folder, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return false
	}
	file := os.NewFile(uintptr(fd), name)
	_, writeErr := file.Write(content)
	closeErr := file.Close()
	return writeErr == nil && closeErr == nil
}

func mayExist(folder int, name string) bool {
	var stat unix.Stat_t
	return !errors.Is(unix.Fstatat(folder, name, &stat, unix.AT_SYMLINK_NOFOLLOW), unix.ENOENT)
}
