package shortcut

import (
	"fmt"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/process"
	"paddock/internal/guest/wire"
)

// The positions in Call.Args of the arguments of Inspect's script, and the length of Call.Args.
// The caller has checked the scripts and the other arguments.
const (
	verifyShell  = 1
	verifyUser   = 5
	verifyParent = 9
	verifyFolder = 10
	verifyFile   = 15
	verifyArgs   = 16
)

// verifiedMessage is what the script prints to standard error when its check has passed.
const verifiedMessage = "INSPECT_FRAMEWORK_DIRECTORY_VERIFIED"

// Verify stands for the script that checks that only this user can change a folder, and then prints the
// mode of a file in it. It declines unless the check passes, and returns an exit code.
func Verify(c *Call) int {
	if len(c.Args) != verifyArgs {
		return wire.ExitDeclined
	}
	stamp, ok := utilitiesStamp(c.Args[verifyShell], c.Env)
	if !ok || !c.matches(stamp) {
		return wire.ExitDeclined
	}
	if user := c.Args[verifyUser]; user != "" && user != strconv.Itoa(os.Geteuid()) {
		return wire.ExitDeclined
	}
	parent := c.Args[verifyParent]
	folder := path.Join(parent, c.Args[verifyFolder])
	var file unix.Stat_t
	if !isSafeParent(parent) || !isPrivateDir(folder) || unix.Lstat(path.Join(folder, c.Args[verifyFile]), &file) != nil {
		return wire.ExitDeclined
	}
	c.accept(stamp)
	fmt.Fprintln(c.Stderr, verifiedMessage)
	fmt.Fprintf(c.Stdout, "%x\n", file.Mode)
	return 0
}

// utilitiesStamp returns the stamp of the programs that the script always runs, and of some more.
func utilitiesStamp(shell string, env []string, more ...string) (stamp string, ok bool) {
	var s stamper
	for _, name := range append([]string{shell, "sh", "id", "stat"}, more...) {
		var stat unix.Stat_t
		file, err := process.LookPath(name, env, "/")
		if err != nil || unix.Stat(file, &stat) != nil {
			return "", false
		}
		s.add(&stat)
	}
	return s.sum(), true
}

// isSafeParent reports whether no user but this one and root can replace what this user has in a folder.
func isSafeParent(dir string) bool {
	var stat unix.Stat_t
	if !path.IsAbs(dir) || unix.Stat(dir, &stat) != nil {
		return false
	}
	trustedOwner := stat.Uid == 0 || int(stat.Uid) == os.Geteuid()
	return trustedOwner && (stat.Mode&0o022 == 0 || stat.Mode&unix.S_ISVTX != 0)
}
