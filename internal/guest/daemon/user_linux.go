package daemon

import (
	"io"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/passwd"
	"paddock/internal/guest/wire"
)

// hello reports who the guest really runs as.
func hello() *wire.Reply {
	user := passwd.User{UID: uint32(os.Getuid()), GID: uint32(os.Getgid()), Home: "/"}
	groups, _ := os.Getgroups()
	for _, g := range append(groups[:min(len(groups), wire.MaxList-1)], os.Getgid()) {
		user.Groups = append(user.Groups, uint32(g))
	}
	slices.Sort(user.Groups)
	user.Groups = slices.Compact(user.Groups)
	if known, err := lookup(&wire.Request{Path: strconv.Itoa(os.Getuid())}); err == nil {
		user.Home = known.User.Home
	}
	return &wire.Reply{Code: wire.Version, PIDs: []uint32{uint32(os.Getpid())}, User: user}
}

func lookup(r *wire.Request) (*wire.Reply, error) {
	user, err := passwd.Resolve(r.Path, r.Groups, readAccounts("/etc/passwd"), readAccounts("/etc/group"))
	if err != nil {
		return nil, &refusal{wire.ErrNoUser, err.Error()}
	}
	if len(user.Groups) > wire.MaxList || len(user.Home) > unix.PathMax {
		return nil, &refusal{wire.ErrNoUser, "the user's entry in the box's account files is too large"}
	}
	return &wire.Reply{User: user}, nil
}

// readAccounts treats a file that cannot be read as empty.
func readAccounts(path string) []byte {
	f, err := openRegular(unix.AT_FDCWD, path, unix.O_RDONLY)
	if err != nil {
		return nil
	}
	defer f.Close()
	data, _ := io.ReadAll(io.LimitReader(f, passwd.MaxFileSize))
	return data
}
