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

// idBits is the width of a user or group id. As in runc, ids stop short of the value that means "no change".
const idBits = 31

// A User is the identity that a process runs with.
type User struct {
	UID, GID uint32
	Groups   []uint32 // sorted, and including GID
	Home     string
}

// Root returns the superuser of a box that has no account files.
func Root() User { return User{Groups: []uint32{0}, Home: "/root"} }

// Plausible reports whether a runtime can be asked to act as u, which came from a box.
func (u User) Plausible() bool {
	if len(u.Home) > MaxHome || len(u.Groups) > maxGroups {
		return false
	}
	ids := append([]uint32{u.UID, u.GID}, u.Groups...)
	return slices.Max(ids) < 1<<idBits
}

// Key returns a string that is the same for two users exactly when they have the same rights.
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
	groups := parseGroups(group)
	if groupName != "" {
		gid, err := findGroup(groupName, groups)
		if err != nil {
			return User{}, err
		}
		u.GID = gid
	} else if login != "" {
		for _, g := range groups {
			if slices.Contains(strings.Split(g.members, ","), login) {
				u.Groups = append(u.Groups, g.gid)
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

// findUser looks a name or a number up in /etc/passwd. The login is empty for a user that has no entry there.
func findUser(name string, passwd []byte) (u User, login string, ok bool) {
	const loginField, uidField, gidField, homeField = 0, 2, 3, 5
	id, numeric := parseID(name)
	for _, record := range records(passwd, homeField+1) {
		uid, validUID := parseID(record[uidField])
		gid, validGID := parseID(record[gidField])
		matches := (numeric && uid == id) || (!numeric && record[loginField] == name)
		if validUID && validGID && matches {
			return User{UID: uid, GID: gid, Home: record[homeField]}, record[loginField], true
		}
	}
	if name == "root" || (numeric && id == 0) {
		return Root(), "", true
	}
	return User{UID: id, Home: "/"}, "", numeric
}

// A groupEntry is a line of /etc/group.
type groupEntry struct {
	name    string
	gid     uint32
	members string // separated by commas
}

// parseGroups returns the valid lines of /etc/group.
func parseGroups(group []byte) (entries []groupEntry) {
	const nameField, gidField, membersField = 0, 2, 3
	for _, record := range records(group, membersField+1) {
		if gid, ok := parseID(record[gidField]); ok {
			entries = append(entries, groupEntry{name: record[nameField], gid: gid, members: record[membersField]})
		}
	}
	return entries
}

func findGroup(name string, groups []groupEntry) (uint32, error) {
	if name == "root" {
		return 0, nil
	}
	if gid, ok := parseID(name); ok {
		return gid, nil
	}
	for _, g := range groups {
		if g.name == name {
			return g.gid, nil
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

func parseID(s string) (uint32, bool) {
	n, err := strconv.ParseUint(s, 10, idBits)
	if err != nil {
		return 0, false
	}
	return uint32(n), true
}
