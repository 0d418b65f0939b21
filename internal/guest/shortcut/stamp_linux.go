package shortcut

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// maxStampedFiles is far more files than Inspect's program has.
const maxStampedFiles = 4096

// libraries are the usual places of the C library and its loader. A stamp notes only which of them are there,
// since installing a package often replaces them.
var libraries = []string{
	"/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1", "/lib/ld-musl-x86_64.so.1", "/lib/ld-musl-aarch64.so.1",
	"/lib/x86_64-linux-gnu/libc.so.6", "/lib/aarch64-linux-gnu/libc.so.6", "/lib64/libc.so.6",
}

// A stamper collects what would show a change to some files.
type stamper struct {
	facts []byte
	files int
}

func (s *stamper) add(stat *unix.Stat_t) {
	s.files++
	for _, fact := range []int64{int64(stat.Mode), int64(stat.Uid), stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()} {
		s.facts = binary.AppendVarint(s.facts, fact)
	}
}

// addTree adds a file, or a folder and all that is in it, and reports whether it could.
// Adding, removing or renaming a file changes the times of its folder.
func (s *stamper) addTree(parent int, name string) bool {
	var stat unix.Stat_t
	if s.files >= maxStampedFiles || unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
		return false
	}
	s.add(&stat)
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return stat.Mode&unix.S_IFMT == unix.S_IFREG
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	names, _ := dir.Readdirnames(maxStampedFiles)
	slices.Sort(names)
	for _, name := range names {
		if !s.addTree(fd, name) {
			return false
		}
	}
	return true
}

func (s *stamper) sum() string {
	for _, library := range libraries {
		var stat unix.Stat_t
		if unix.Stat(library, &stat) == nil && stat.Size > 0 {
			s.facts = binary.AppendVarint(append(s.facts, library...), int64(stat.Mode))
		}
	}
	digest := sha256.Sum256(s.facts)
	return hex.EncodeToString(digest[:])
}

// programStamp returns the stamp of Inspect's program, which is a launcher and the folder beside it.
func programStamp(launcher string) (stamp string, ok bool) {
	var s stamper
	ok = unix.Access(launcher, unix.X_OK) == nil &&
		s.addTree(unix.AT_FDCWD, launcher) &&
		s.addTree(unix.AT_FDCWD, path.Join(path.Dir(launcher), "_internal"))
	return s.sum(), ok
}

// isPrivateDir reports whether name is a folder, and no link, that belongs to this user and has the mode 0700.
func isPrivateDir(name string) bool {
	var stat unix.Stat_t
	return unix.Lstat(name, &stat) == nil && stat.Mode == unix.S_IFDIR|0o700 && int(stat.Uid) == os.Geteuid()
}
