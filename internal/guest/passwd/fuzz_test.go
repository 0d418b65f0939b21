package passwd

import (
	"slices"
	"strings"
	"testing"
)

// FuzzResolve checks that no account files give ids that a runtime would refuse, or change a user given in numbers.
func FuzzResolve(f *testing.F) {
	f.Add("agent", []byte("agent:x:1000:1001::/home/agent:/bin/sh\r\n"), []byte("sudo:x:27:other,agent\nbig:x:4294967295:agent\n"))
	f.Add("7:8", []byte("7:x:0:0::/:\nroot:x:-1:0::/:\n"), []byte("8:x:0:7\n"))
	f.Fuzz(func(t *testing.T, name string, passwd, group []byte) {
		if u, err := Resolve(name, nil, passwd, group); err == nil {
			if !slices.IsSorted(u.Groups) || !slices.Contains(u.Groups, u.GID) {
				t.Errorf("the groups are unsorted, or lack the user's own: %+v", u)
			}
			if max(u.UID, slices.Max(u.Groups)) >= 1<<31 || strings.Contains(u.Home, "\n") {
				t.Errorf("a runtime would refuse %+v", u)
			}
		}
		if u, err := Resolve("7:8", nil, passwd, group); err != nil || u.Key() != "7:8,8" {
			t.Errorf("7:8 became %+v, %v", u, err)
		}
		if _, err := Resolve("root", nil, passwd, group); err != nil {
			t.Errorf("root is locked out: %v", err)
		}
	})
}
