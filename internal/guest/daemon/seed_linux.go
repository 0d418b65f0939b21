package daemon

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// runSeed fills volumes from the image, as Docker does when they are empty:
//
//	seed FOLDER VOLUME [FOLDER VOLUME]...
func runSeed(args []string) error {
	for pair := range slices.Chunk(args[:len(args)&^1], 2) {
		source, err := filepath.EvalSymlinks(pair[0])
		held, _ := os.ReadDir(pair[1])
		if err != nil || slices.ContainsFunc(held, func(e fs.DirEntry) bool { return e.Name() != "lost+found" }) {
			continue
		}
		if err := filepath.WalkDir(source, func(name string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			return copyEntry(name, pair[1]+name[len(source):], entry)
		}); err != nil {
			return err
		}
	}
	return nil
}

// copyEntry keeps the owner and mode, where the volume lets it. Another box may be filling it too.
func copyEntry(from, to string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	switch entry.Type() {
	case fs.ModeDir:
		err = os.Mkdir(to, 0o700)
	case fs.ModeSymlink:
		var target string
		if target, err = os.Readlink(from); err == nil {
			err = os.Symlink(target, to)
		}
	case 0:
		err = copyFile(from, to)
	default:
		return nil
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	if _ = os.Lchown(to, int(owner.Uid), int(owner.Gid)); entry.Type() != fs.ModeSymlink {
		_, _ = os.Chmod(to, info.Mode()), os.Chtimes(to, info.ModTime(), info.ModTime())
	}
	return nil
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
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}
