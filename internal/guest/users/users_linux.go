package users

import (
	"io"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/passwd"
	"paddock/internal/guest/wire"
)

// Current returns the user that this process really runs as.
func Current() passwd.User {
	user := passwd.User{UID: uint32(os.Getuid()), GID: uint32(os.Getgid()), Home: "/"}
	groups, _ := os.Getgroups()
	for _, gid := range groups[:min(len(groups), wire.MaxList-1)] {
		user.Groups = append(user.Groups, uint32(gid))
	}
	user.Groups = append(user.Groups, user.GID)
	slices.Sort(user.Groups)
	user.Groups = slices.Compact(user.Groups)
	if known, err := Lookup(strconv.Itoa(os.Getuid()), nil); err == nil {
		user.Home = known.Home
	}
	return user
}

// Lookup resolves a user and some extra groups against the box's account files.
func Lookup(name string, groups []string) (passwd.User, error) {
	user, err := passwd.Resolve(name, groups, readAccounts("/etc/passwd"), readAccounts("/etc/group"))
	if err != nil {
		return passwd.User{}, &wire.Refusal{Errno: wire.ErrnoNoUser, Message: err.Error()}
	}
	if len(user.Groups) > wire.MaxList || len(user.Home) > unix.PathMax {
		return passwd.User{}, &wire.Refusal{Errno: wire.ErrnoNoUser, Message: "the user's entry in the box's account files is too large"}
	}
	return user, nil
}

// readAccounts returns the content of an account file. A file that cannot be read counts as empty.
// So does one that is not a regular file, since reading it could block or never end.
func readAccounts(path string) []byte {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		_ = unix.Close(fd)
		return nil
	}
	f := os.NewFile(uintptr(fd), path)
	defer f.Close()
	data, _ := io.ReadAll(io.LimitReader(f, passwd.MaxFileSize))
	return data
}
