package main

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"paddock/internal/guest/relay"
	"paddock/internal/guest/wire"
	"paddock/internal/testing/tier"
)

// program is the real guest, in a directory that any user can read.
var program string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "guest")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	if err := os.Chmod(dir, 0o755); err != nil {
		panic(err)
	}
	program = filepath.Join(dir, "guest")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", program, ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		panic(string(out))
	}
	m.Run()
}

// shell runs a script in which $0 is the guest. The script reads the input in base64.
func shell(t *testing.T, input []byte, script string, args ...string) (stdout string, code int) {
	t.Helper()
	cmd := exec.Command("sh", append([]string{"-ec", script, program}, args...)...)
	cmd.Stdin = strings.NewReader(base64.StdEncoding.EncodeToString(input))
	cmd.Stderr = t.Output()
	cmd.WaitDelay = 10 * time.Second
	out, err := cmd.Output()
	if err != nil && cmd.ProcessState.ExitCode() <= 0 {
		t.Fatal(err)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

// inMountNamespace makes a script run with mounts of its own.
func inMountNamespace(t *testing.T, script string) string {
	t.Helper()
	if exec.Command("unshare", "--mount", "true").Run() != nil {
		tier.NotApplicable(t, "this user cannot make a mount namespace")
	}
	return `exec unshare --mount sh -ec '` + script + `' "$0" "$@"`
}

// openReply decodes what "armored relay" printed, which must be a successful reply.
func openReply(t *testing.T, key *wire.Key, text string) *wire.Reply {
	t.Helper()
	output, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		t.Fatal(err)
	}
	reply, err := key.OpenReply(output, 1)
	if err != nil || reply.Errno != "" {
		t.Fatalf("got %+v, %v", reply, err)
	}
	return reply
}

func call(t *testing.T, key *wire.Key, r *wire.Request) *wire.Reply {
	t.Helper()
	out, _ := shell(t, key.SealRequest(1, r), `"$0" armored - 1:1: relay "$1" 0`, key.Name())
	return openReply(t, key, out)
}

// startDaemon starts a guest as a VM agent would that has odd settings and leaks a descriptor.
func startDaemon(t *testing.T, user string) *wire.Key {
	t.Helper()
	const script = `umask 077
		env --ignore-signal=HUP,INT,QUIT,PIPE,TERM,TSTP,TTIN,TTOU --block-signal "$0" armored - "$1" daemon 7>&1`
	key := wire.NewKey()
	if out, code := shell(t, key[:], script, user); out != "" || code != 0 {
		t.Fatalf("it printed %q, and exited with %d", out, code)
	}
	pid := call(t, &key, &wire.Request{Op: wire.OpHello}).PIDs[0]
	t.Cleanup(func() { _ = syscall.Kill(int(pid), syscall.SIGKILL) })
	return &key
}

func TestDaemonStartsClean(t *testing.T) {
	for user, want := range map[string]string{"-": "", "12:34:": "Gid:\t34\t34\t34\t34\n", "12:34:5,6": "Groups:\t5 6"} {
		if user != "-" && os.Getuid() != 0 {
			continue
		}
		reply := call(t, startDaemon(t, user), &wire.Request{
			Op: wire.OpStart, ID: 1, EOF: true, Wait: time.Minute,
			Command: wire.Command{Args: []string{"/bin/cat", "/proc/self/status"}, Dir: "/", Keep: 1 << 16},
		})
		status := string(reply.Output[0])
		// Signals 32 and 33 are glibc's own, and its posix_spawn leaves them ignored, as under make.
		for _, line := range []string{want, "Umask:\t0022", "SigBlk:\t0{16}", "SigIgn:\t0{7}[01][08]0{7}"} {
			if !regexp.MustCompile(line).MatchString(status) {
				t.Errorf("%s: no %q in %s", user, line, status)
			}
		}
	}
	if _, code := shell(t, make([]byte, 32), `"$0" armored - nobody daemon`); code != 1 {
		t.Errorf("a malformed user gave %d", code)
	}
}

func TestRelayIsRefused(t *testing.T) {
	key := wire.NewKey()
	refused := base64.StdEncoding.EncodeToString([]byte{wire.RelayRefused})
	if out, code := shell(t, nil, `"$0" armored - - relay "$1" 0`, key.Name()); out != refused || code != 0 {
		t.Errorf("it printed %q, and exited with %d", out, code)
	}
}

// An upload is a large request that writes a file, and the guest that it is for.
type upload struct {
	key     *wire.Key
	dir     string
	content []byte
	sealed  []byte
}

func newUpload(t *testing.T) *upload {
	u := &upload{key: startDaemon(t, "-"), dir: t.TempDir(), content: bytes.Repeat([]byte("0123456789\x00"), 300_000)}
	u.sealed = u.key.SealRequest(1, &wire.Request{Op: wire.OpWrite, ID: 1, Path: u.dir + "/out", Data: u.content, EOF: true})
	return u
}

// checkArrived checks what the relay printed, and the file that the guest wrote.
func (u *upload) checkArrived(t *testing.T, out string) {
	t.Helper()
	openReply(t, u.key, out)
	if got, _ := os.ReadFile(u.dir + "/out"); !bytes.Equal(got, u.content) {
		t.Errorf("%d bytes arrived", len(got))
	}
}

func TestInputFromParts(t *testing.T) {
	u := newUpload(t)
	parts := slices.Collect(slices.Chunk(u.sealed, 1<<20))
	send := func(claimed int) (string, int) {
		for i, part := range parts {
			_ = os.WriteFile(fmt.Sprint(u.dir, "/a:", i), part, 0o600)
		}
		return shell(t, nil, `"$0" armored "$1" - relay "$2" 0`, fmt.Sprintf("parts:%d:%s/a:", claimed, u.dir), u.key.Name())
	}
	out, code := send(len(parts) + 1)
	if left, _ := os.ReadDir(u.dir); out != "" || code != relay.ExitNoInput || len(left) != 0 {
		t.Errorf("with a part missing it printed %q, exited with %d and left %v", out, code, left)
	}
	out, _ = send(len(parts))
	u.checkArrived(t, out)
	if left, _ := os.ReadDir(u.dir); len(left) != 1 {
		t.Errorf("it left %v", left)
	}
}

func TestInputFromADiscThatAppearsLate(t *testing.T) {
	const labelOffset, labelSize = 32808, 32 // in ISO 9660
	script := inMountNamespace(t, `mount -t tmpfs none /dev; touch /dev/null; ln -s "$1/old" /dev/sr0
		(sleep 0.2; ln -s "$1/new" /dev/sr1) & "$0" armored "$2" - relay "$3" 0`)
	u := newUpload(t)
	_ = os.WriteFile(u.dir+"/old", fmt.Appendf(make([]byte, labelOffset), "%-32s", "NEWER"), 0o600)
	_ = os.WriteFile(u.dir+"/new", fmt.Appendf(make([]byte, labelOffset), "%-32s%s padding", "NEW", u.sealed), 0o600)
	out, _ := shell(t, nil, script, u.dir, fmt.Sprintf("disc:NEW:%d:%d", labelOffset+labelSize, len(u.sealed)), u.key.Name())
	u.checkArrived(t, out)
}

func TestMalformedInput(t *testing.T) {
	for _, source := range []string{"-", "parts:x:y", "disc:A:1", "other"} {
		if out, code := shell(t, nil, `echo '!!!!' | "$0" armored "$1" - relay name 0`, source); out != "" || code != relay.ExitNoInput {
			t.Errorf("%s: it printed %q, and exited with %d", source, out, code)
		}
	}
}

func TestProtect(t *testing.T) {
	out, code := shell(t, nil, inMountNamespace(t, `touch "$1/a"; "$0" protect "$1"; "$0" protect "$1"
		touch "$1/b" || ls "$1"; grep -c "$1" /proc/self/mountinfo`), t.TempDir())
	if out != "a\n1\n" || code != 0 {
		t.Errorf("it printed %q, and exited with %d", out, code)
	}
}

func TestLaunchExitsAsItsCommandDoes(t *testing.T) {
	for _, mode := range []string{"exec", "reap"} {
		for command, want := range map[string]int{`sh -c 'exit 3'`: 3, "no-such-program": 127, "/dev/null": 126} {
			if _, code := shell(t, nil, `"$0" launch "$1" "" "" `+command, mode); code != want {
				t.Errorf("%s %s: got %d, want %d", mode, command, code, want)
			}
		}
	}
}

func TestSeedFillsOnlyAnEmptyVolume(t *testing.T) {
	out, code := shell(t, nil, `cd "$1"; mkdir -p image/dir empty/lost+found used; touch image/dir/file used/own; ln -s dir image/link
		"$0" seed absent empty image empty image used; ls empty/link used`, t.TempDir())
	if out != "empty/link:\nfile\n\nused:\nown\n" || code != 0 {
		t.Errorf("it printed %q, and exited with %d", out, code)
	}
}
