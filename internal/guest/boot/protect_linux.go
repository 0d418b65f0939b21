package boot

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Protect makes a directory read-only, by mounting it on itself:
//
//	protect DIRECTORY
func Protect(args []string) error {
	if len(args) != 1 {
		return errors.New("protect needs a folder")
	}
	if err := mountReadOnly(args[0]); err != nil {
		return &os.PathError{Op: "protect", Path: args[0], Err: err}
	}
	return nil
}

func mountReadOnly(dir string) error {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return err
	}
	if fs.Flags&unix.ST_RDONLY != 0 {
		return nil
	}
	if err := unix.Mount(dir, dir, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	// A remount drops the restrictions that it does not repeat.
	kept := uintptr(fs.Flags) & (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC)
	return unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|kept, "")
}
