//go:build linux

package embedded

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"paddock/internal/testing/tier"
)

// repeatVariable is set in the process that TestAsOrdinaryUser starts.
const repeatVariable = "PADDOCK_TEST_AS_ORDINARY_USER"

// isRepeat reports whether this process is repeating, as an ordinary user, tests that root runs too.
func isRepeat() bool { return os.Getenv(repeatVariable) != "" }

// sameForAnyUser marks a test of something that does not depend on who started the box.
// Only "make test-all" repeats such a test as an ordinary user.
func sameForAnyUser(t *testing.T) {
	t.Helper()
	if isRepeat() {
		tier.Declare(t, tier.Full)
	}
}

// TestAsOrdinaryUser repeats the selected tier of this package's tests without root.
func TestAsOrdinaryUser(t *testing.T) {
	if rootless() {
		tier.NotApplicable(t, "the tests are running as an ordinary user already")
	}
	// Unlike those of t.TempDir, this directory has no parent that only root can enter.
	dir, err := os.MkdirTemp("", "paddock-user-")
	must(t, err)
	defer os.RemoveAll(dir)
	const user = 54321
	must(t, os.Chown(dir, user, user))
	share := func(from, name string) string {
		to := filepath.Join(dir, name)
		must(t, exec.Command("install", "-m", "755", from, to).Run())
		return to
	}
	self, err := os.Executable()
	must(t, err)

	cmd := exec.CommandContext(t.Context(), share(self, "test"), "-test.v")
	for _, name := range []string{"test.skip", "test.parallel"} {
		cmd.Args = append(cmd.Args, "-"+name+"="+flag.Lookup(name).Value.String())
	}
	cmd.Dir = dir
	cmd.Env = []string{"PATH=/usr/bin:/bin", "HOME=" + dir, "TMPDIR=" + dir, repeatVariable + "=1"}
	for _, name := range []string{"PADDOCK_TEST_TIER", "PADDOCK_LAB_OUTSIDE", "PADDOCK_LAB_HOST", "PADDOCK_LAB_DNS_LOG"} {
		cmd.Env = append(cmd.Env, name+"="+os.Getenv(name))
	}
	if archive := os.Getenv("PADDOCK_LAB_IMAGE"); archive != "" {
		cmd.Env = append(cmd.Env, "PADDOCK_LAB_IMAGE="+share(archive, "image.tar"))
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
	out, err := cmd.CombinedOutput()
	t.Logf("as user %d:\n%s", user, out)
	must(t, err)
}
