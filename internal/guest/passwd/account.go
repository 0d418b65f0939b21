// Package passwd resolves a user, written as Docker writes one, against the
// text of a box's /etc/passwd and /etc/group.
package passwd

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

// MaxFileSize bounds how much of either file is worth reading.
const MaxFileSize = 8 << 20

// MaxHome is the longest path that Linux accepts.
const MaxHome = 4096

// maxGroups keeps a user short enough for every runtime's request.
const maxGroups = 1024

// A User is the identity that a process runs with.
type User struct {
	UID, GID uint32
	Groups   []uint32 // sorted, and including GID
	Home     string
}

// Root is the superuser of a box that has no account files.
func Root() User { return User{Groups: []uint32{0}, Home: "/root"} }

// Plausible reports whether a runtime can be asked to act as u, which came from a box.
func (u User) Plausible() bool {
	return len(u.Home) <= MaxHome && len(u.Groups) <= maxGroups && slices.Max(append([]uint32{u.UID, u.GID}, u.Groups...)) < 1<<31
}

// Key is the same for two users exactly when they have the same rights.
func (u User) Key() string {
	key := []byte(strconv.FormatUint(uint64(u.UID), 10) + ":" + strconv.FormatUint(uint64(u.GID), 10))
	for _, g := range u.Groups {
		key = strconv.AppendUint(append(key, ','), uint64(g), 10)
	}
	return string(key)
}

// Resolve finds name, which is "user" or "user:group", each a name or a
// number, and adds it to the extra groups. A number needs no entry, and
// neither does root, so that a damaged box can still be entered.
func Resolve(name string, extra []string, passwd, group []byte) (User, error) {
	userName, groupName, _ := strings.Cut(name, ":")
	if userName == "" {
		userName = "0"
	}
	u, login, ok := findUser(userName, passwd)
	if !ok {
		return User{}, errors.New("no user " + strconv.Quote(userName) + " in the box's /etc/passwd")
	}
	groups := records(group, 4)
	if groupName != "" {
		var err error
		if u.GID, err = findGroup(groupName, groups); err != nil {
			return User{}, err
		}
	} else if login != "" {
		for _, g := range groups {
			if gid, ok := number(g[2]); ok && slices.Contains(strings.Split(g[3], ","), login) {
				u.Groups = append(u.Groups, gid)
			}
		}
	}
	for _, name := range extra {
		gid, err := findGroup(name, groups)
		if err != nil {
			return User{}, err
		}
		u.Groups = append(u.Groups, gid)
	}
	u.Groups = append(u.Groups, u.GID)
	slices.Sort(u.Groups)
	u.Groups = slices.Compact(u.Groups)
	return u, nil
}

func findUser(name string, passwd []byte) (u User, login string, ok bool) {
	id, numeric := number(name)
	for _, r := range records(passwd, 6) {
		uid, okUID := number(r[2])
		gid, okGID := number(r[3])
		if okUID && okGID && (numeric && uid == id || !numeric && r[0] == name) {
			return User{UID: uid, GID: gid, Home: r[5]}, r[0], true
		}
	}
	if name == "root" || numeric && id == 0 {
		return Root(), "", true
	}
	return User{UID: id, Home: "/"}, "", numeric
}

func findGroup(name string, groups [][]string) (uint32, error) {
	if gid, ok := number(name); ok || name == "root" {
		return gid, nil
	}
	for _, g := range groups {
		if gid, ok := number(g[2]); ok && g[0] == name {
			return gid, nil
		}
	}
	return 0, errors.New("no group " + strconv.Quote(name) + " in the box's /etc/group")
}

// records splits a file into the lines that have at least the given number of fields.
func records(file []byte, fields int) (all [][]string) {
	for line := range strings.Lines(string(file)) {
		if r := strings.Split(strings.TrimSpace(line), ":"); len(r) >= fields {
			all = append(all, r)
		}
	}
	return all
}

// number parses an id. Like runc, it stops short of the value that means "no change".
func number(s string) (uint32, bool) {
	n, err := strconv.ParseUint(s, 10, 31)
	if err != nil {
		return 0, false
	}
	return uint32(n), true
}
