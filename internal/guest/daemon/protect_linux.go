package daemon

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// runProtect makes a folder read-only, by mounting it on itself: protect DIR.
func runProtect(args []string) error {
	if len(args) != 1 {
		return errors.New("protect needs a folder")
	}
	dir := args[0]
	var fs unix.Statfs_t
	err := unix.Statfs(dir, &fs)
	if err == nil && fs.Flags&unix.ST_RDONLY != 0 {
		return nil
	} else if err == nil {
		err = unix.Mount(dir, dir, "", unix.MS_BIND, "")
	}
	if err == nil {
		// A remount drops the restrictions that it does not repeat.
		kept := uintptr(fs.Flags) & (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC)
		err = unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|kept, "")
	}
	if err != nil {
		return &os.PathError{Op: "protect", Path: dir, Err: err}
	}
	return nil
}
