package daemon

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/windows"

	"paddock/internal/guest/passwd"
	"paddock/internal/guest/wire"
)

// ownUser is the only user that a guest on Windows can be. The host knows it as root.
func ownUser() passwd.User {
	user := passwd.Root()
	user.Home = os.Getenv("USERPROFILE")
	return user
}

func ownSID() (*windows.SID, error) {
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return nil, err
	}
	return user.User.Sid, nil
}

func hello() *wire.Reply {
	return &wire.Reply{Code: wire.Version, PIDs: []uint32{uint32(os.Getpid())}, User: ownUser()}
}

func lookup(r *wire.Request) (*wire.Reply, error) {
	sid, err := ownSID()
	if err != nil {
		return nil, err
	}
	var names []string
	if sid.IsWellKnown(windows.WinLocalSystemSid) {
		// The system's own name for it depends on the language.
		names = []string{"SYSTEM", `NT AUTHORITY\SYSTEM`}
	}
	if name, domain, _, err := sid.LookupAccount(""); err == nil {
		names = append(names, name, domain+`\`+name)
	}
	names = append(names, "root", "0")
	if !slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, r.Path) }) {
		return nil, &refusal{wire.ErrNoUser, fmt.Sprintf("a Windows box acts only as %s, and not as %q", names[0], r.Path)}
	} else if len(r.Groups) > 0 {
		return nil, &refusal{wire.ErrNoUser, "a Windows box cannot add its user to groups"}
	}
	return &wire.Reply{User: ownUser()}, nil
}
