package boot

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// Seed fills volumes from the image, as Docker does when they are empty:
//
//	seed DIRECTORY VOLUME [DIRECTORY VOLUME]...
func Seed(args []string) error {
	for i := 0; i+1 < len(args); i += 2 {
		if err := seedVolume(args[i], args[i+1]); err != nil {
			return err
		}
	}
	return nil
}

// seedVolume copies a directory's content to a volume, unless the image lacks the directory or the volume has content.
func seedVolume(dir, volume string) error {
	source, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil
	}
	entries, _ := os.ReadDir(volume)
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != "lost+found" }) {
		return nil
	}
	return filepath.WalkDir(source, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return copyEntry(name, volume+name[len(source):], entry)
	})
}

// copyEntry copies a directory, link or regular file. It keeps the owner and mode where the volume allows that.
// The target may exist already, since another box may be filling the same volume.
func copyEntry(from, to string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	switch entry.Type() {
	case fs.ModeDir:
		err = os.Mkdir(to, 0o700)
	case fs.ModeSymlink:
		err = copyLink(from, to)
	case 0: // a regular file
		err = copyFile(from, to)
	default:
		return nil
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	_ = os.Lchown(to, int(owner.Uid), int(owner.Gid))
	if entry.Type() != fs.ModeSymlink {
		_ = os.Chmod(to, info.Mode())
		_ = os.Chtimes(to, info.ModTime(), info.ModTime())
	}
	return nil
}

func copyLink(from, to string) error {
	target, err := os.Readlink(from)
	if err != nil {
		return err
	}
	return os.Symlink(target, to)
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if _, err := io.Copy(target, source); err != nil {
		target.Close()
		return err
	}
	return target.Close()
}
