package users

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/windows"

	"paddock/internal/guest/passwd"
	"paddock/internal/guest/wire"
)

// Current returns the only user that a guest on Windows can be. The host knows it as root.
func Current() passwd.User {
	user := passwd.Root()
	user.Home = os.Getenv("USERPROFILE")
	return user
}

// CurrentSID returns the security identifier of the user that this process runs as.
func CurrentSID() (*windows.SID, error) {
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return nil, err
	}
	return user.User.Sid, nil
}

// Lookup accepts any name of the current user, and refuses all other users and any extra group.
func Lookup(name string, groups []string) (passwd.User, error) {
	sid, err := CurrentSID()
	if err != nil {
		return passwd.User{}, err
	}
	var ownNames []string
	if sid.IsWellKnown(windows.WinLocalSystemSid) {
		// The name that Windows gives this account depends on the system's language.
		ownNames = []string{"SYSTEM", `NT AUTHORITY\SYSTEM`}
	}
	if account, domain, _, err := sid.LookupAccount(""); err == nil {
		ownNames = append(ownNames, account, domain+`\`+account)
	}
	ownNames = append(ownNames, "root", "0")
	if !slices.ContainsFunc(ownNames, func(own string) bool { return strings.EqualFold(own, name) }) {
		message := fmt.Sprintf("a Windows box acts only as %s, and not as %q", ownNames[0], name)
		return passwd.User{}, &wire.Refusal{Errno: wire.ErrnoNoUser, Message: message}
	}
	if len(groups) > 0 {
		return passwd.User{}, &wire.Refusal{Errno: wire.ErrnoNoUser, Message: "a Windows box cannot add its user to groups"}
	}
	return Current(), nil
}
