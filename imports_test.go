package paddock

import (
	"os/exec"
	"strings"
	"testing"
)

func TestImports(t *testing.T) {
	for _, rule := range []struct {
		of, on, why string
		forbidden   func(string) bool
	}{
		{"./cmd/paddock-guest", "linux", "the guest is copied into every box, and listens on no network", func(p string) bool {
			return p == "net" || strings.Contains(strings.Split(p, "/")[0], ".") && p != "golang.org/x/sys/unix"
		}},
		// On Windows, x/sys itself imports net.
		{"./cmd/paddock-guest", "windows", "the guest is copied into every box", func(p string) bool {
			return strings.Contains(strings.Split(p, "/")[0], ".") && p != "golang.org/x/sys/windows"
		}},
		{".", "linux", "a program pays only for the backends that it imports", func(p string) bool { return strings.HasPrefix(p, "paddock/backend/") }},
		{"./backend/embedded", "linux", "a backend stands below the API", func(p string) bool { return p == "paddock" }},
	} {
		list := exec.Command("go", "list", "-deps", rule.of)
		list.Env = append(list.Environ(), "GOOS="+rule.on)
		out, err := list.Output()
		if err != nil {
			t.Fatal(err)
		}
		for p := range strings.FieldsSeq(string(out)) {
			if rule.forbidden(p) {
				t.Errorf("%s imports %s, but %s", rule.of, p, rule.why)
			}
		}
	}
}
