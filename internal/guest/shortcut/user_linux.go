package shortcut

import (
	"errors"
	"math"
	"os"
	"slices"
	"strings"
	"syscall"

	"paddock/internal/guest/pyjson"
	"paddock/internal/guest/users"
)

// An identity is what the kernel knows of a user.
type identity struct {
	uid, gid int
	groups   []int
}

// become makes this process the user that a request names or describes, as Inspect's program would.
// It reports whether it could.
func become(user any) bool {
	var target identity
	var ok, isCurrent bool
	switch user := user.(type) {
	case string:
		target, ok = namedIdentity(user)
		isCurrent = target.uid == os.Getuid()
	case pyjson.Object:
		target, ok = describedIdentity(user)
		groups, _ := os.Getgroups()
		slices.Sort(groups)
		slices.Sort(target.groups)
		isCurrent = target.uid == os.Getuid() && target.gid == os.Getgid() && slices.Equal(target.groups, groups)
	}
	if !ok || isCurrent {
		return ok
	}
	if os.Getuid() != 0 {
		return false
	}
	return syscall.Setgroups(target.groups) == nil && syscall.Setgid(target.gid) == nil && syscall.Setuid(target.uid) == nil
}

func namedIdentity(name string) (identity, bool) {
	// Paddock's own lookup also takes a number or "user:group", and knows root without an entry.
	accounts, err := readSmallFile("/etc/passwd")
	isListed := err == nil && strings.Contains("\n"+accounts, "\n"+name+":")
	if !isListed || strings.Contains(name, ":") || strings.Trim(name, "+-0123456789") == "" || !accountsAreInFiles() {
		return identity{}, false
	}
	user, err := users.Lookup(name, nil)
	target := identity{uid: int(user.UID), gid: int(user.GID)}
	for _, group := range user.Groups {
		target.groups = append(target.groups, int(group))
	}
	return target, err == nil
}

// accountsAreInFiles reports whether the C library takes users and groups from /etc/passwd and /etc/group.
func accountsAreInFiles() bool {
	settings, err := readSmallFile("/etc/nsswitch.conf")
	if err != nil {
		return errors.Is(err, os.ErrNotExist)
	}
	for line := range strings.Lines(settings) {
		database, sources, _ := strings.Cut(strings.TrimSpace(line), ":")
		isAboutUsers := database == "passwd" || database == "group" || database == "initgroups"
		if isAboutUsers && !slices.Contains([]string{"files", "files systemd", "compat"}, strings.Join(strings.Fields(sources), " ")) {
			return false
		}
	}
	return true
}

func readSmallFile(name string) (string, error) {
	info, err := os.Stat(name)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() || info.Size() > 1<<20 {
		return "", syscall.EINVAL
	}
	data, err := os.ReadFile(name)
	return string(data), err
}

func describedIdentity(description pyjson.Object) (target identity, ok bool) {
	groups, hasGroups := description.Get("groups").([]any)
	members := 3
	if _, hasHome := description.Get("home").(string); hasHome {
		members++
	}
	if !hasGroups || len(description) != members {
		return target, false
	}
	var ids []int
	for _, value := range append([]any{description.Get("uid"), description.Get("gid")}, groups...) {
		id, isNumber := value.(int)
		if !isNumber || id < 0 || id >= math.MaxUint32 {
			return target, false
		}
		ids = append(ids, id)
	}
	return identity{uid: ids[0], gid: ids[1], groups: ids[2:]}, true
}
