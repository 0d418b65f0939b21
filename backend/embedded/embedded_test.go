//go:build linux

package embedded

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"go.uber.org/goleak"

	"paddock"
	"paddock/backend"
	"paddock/backend/internal/conformance"
	"paddock/internal/image/store"
	"paddock/internal/testing/testimage"
	"paddock/spec"
)

// cache is shared by the tests, so that gVisor is unpacked once.
var cache string

func TestMain(m *testing.M) {
	var err error
	if cache, err = os.MkdirTemp("", "paddock-test-"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		_ = os.RemoveAll(cache)
		os.Exit(code)
	}))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newBackend() backend.Backend { return New(Options{CacheDir: cache, WaiveLimits: []string{}}) }

func load(t *testing.T, name string, img v1.Image) {
	_, err := store.NewStore(cache).Load(t.Context(), testimage.Saved(t, name, img), "")
	must(t, err)
}

// labImage returns the lab's Debian image, and skips outside the lab.
func labImage(t *testing.T) string {
	const name = "paddock-lab:latest"
	archive := os.Getenv("PADDOCK_LAB_IMAGE")
	if archive == "" {
		t.Skip(`this needs the lab's image; "make test-lab" runs it`)
	}
	if _, err := store.NewStore(cache).Find(name); err != nil {
		f, err := os.Open(archive)
		must(t, err)
		defer f.Close()
		_, err = store.NewStore(cache).Load(t.Context(), f, name)
		must(t, err)
	}
	return name
}

// testImage is the lab's image in the lab, and the machine's /usr elsewhere.
func testImage(t *testing.T) string {
	if os.Getenv("PADDOCK_LAB_IMAGE") != "" {
		return labImage(t)
	}
	return store.HostName
}

func newRun(t *testing.T, b backend.Backend) *paddock.Run {
	run, err := paddock.NewRun(paddock.Options{Backends: []backend.Backend{b}, StateDir: t.TempDir()})
	must(t, err)
	t.Cleanup(func() { must(t, run.Close()) })
	return run
}

func open(t *testing.T, name string, change func(*spec.Box)) *paddock.Sandbox {
	t.Helper()
	s := spec.ForImage(name)
	if change != nil {
		change(&s.Boxes[0])
	}
	sandbox, err := newRun(t, newBackend()).Open(t.Context(), s, paddock.OpenOptions{Backend: "embedded"})
	must(t, err)
	return sandbox
}

// sh returns a script's output, followed by its exit code if that is not 0.
func sh(t *testing.T, s *paddock.Sandbox, script string) string {
	t.Helper()
	return shAs(t, s, "", script)
}

func shAs(t *testing.T, s *paddock.Sandbox, user, script string) string {
	t.Helper()
	r, err := s.Default().Exec(t.Context(), paddock.Command{Args: []string{"bash", "-c", script}, User: user})
	must(t, err)
	out := r.Stdout.Text()
	if r.ExitCode != 0 {
		t.Logf("%s: %.300s", script, r.Stderr.Text())
		out += fmt.Sprintf("exit %d", r.ExitCode)
	}
	return strings.TrimSpace(out)
}

func want(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func TestConformance(t *testing.T) {
	load(t, testimage.BareName, testimage.Bare(t))
	conformance.Run(t, conformance.Config{
		Backend: newBackend(), Image: testImage(t), BareImage: testimage.BareName, BareCommand: testimage.BareCommand, Freeze: freeze,
	})
}

// TestAsOrdinaryUser repeats this package's tests without root.
func TestAsOrdinaryUser(t *testing.T) {
	if rootless() {
		t.Skip("the tests are running as an ordinary user already")
	}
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
	skip := "^TestConformance$/polled"
	if also := flag.Lookup("test.skip").Value.String(); also != "" {
		skip += "|" + also
	}
	cmd := exec.CommandContext(t.Context(), share(self, "test"), "-test.skip="+skip, "-test.parallel="+flag.Lookup("test.parallel").Value.String())
	cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/bin:/bin", "HOME=" + dir, "TMPDIR=" + dir}
	if archive := os.Getenv("PADDOCK_LAB_IMAGE"); archive != "" {
		cmd.Env = append(cmd.Env, "PADDOCK_LAB_IMAGE="+share(archive, "image.tar"))
		for _, name := range []string{"PADDOCK_LAB_OUTSIDE", "PADDOCK_LAB_HOST", "PADDOCK_LAB_DNS_LOG"} {
			cmd.Env = append(cmd.Env, name+"="+os.Getenv(name))
		}
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
