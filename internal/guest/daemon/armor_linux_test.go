package daemon

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"paddock/internal/guest/wire"
)

// program is the real guest, in a folder that any user can read.
var program string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "guest")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	program = filepath.Join(dir, "guest")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", program, "paddock/cmd/paddock-guest")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil || os.Chmod(dir, 0o755) != nil {
		panic(string(out))
	}
	m.Run()
}

// shell runs a script in which $0 is the guest.
func shell(t *testing.T, input []byte, script string, args ...string) (stdout string, code int) {
	t.Helper()
	cmd := exec.Command("sh", append([]string{"-ec", script, program}, args...)...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(base64.StdEncoding.EncodeToString(input)), t.Output()
	cmd.WaitDelay = 10 * time.Second
	out, err := cmd.Output()
	if err != nil && cmd.ProcessState.ExitCode() <= 0 {
		t.Fatal(err)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

// mounting makes a script run with mounts of its own.
func mounting(t *testing.T, script string) string {
	if exec.Command("unshare", "--mount", "true").Run() != nil {
		t.Skip("needs a mount namespace")
	}
	return `exec unshare --mount sh -ec '` + script + `' "$0" "$@"`
}

func open(t *testing.T, key *wire.Key, text string) *wire.Reply {
	t.Helper()
	output, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		t.Fatal(err)
	}
	reply, err := key.OpenReply(output, 1)
	if err != nil || reply.Errno != "" {
		t.Fatal(reply, err)
	}
	return reply
}

func call(t *testing.T, key *wire.Key, r *wire.Request) *wire.Reply {
	t.Helper()
	out, _ := shell(t, key.SealRequest(1, r), `"$0" armored - 1:1: relay "$1" 0`, key.Name())
	return open(t, key, out)
}

// daemon starts a guest from an agent that has odd settings and leaks a descriptor.
func daemon(t *testing.T, user string) *wire.Key {
	key := wire.NewKey()
	if out, code := shell(t, key[:], `umask 077; env --ignore-signal=HUP,INT,QUIT,PIPE,TERM,TSTP,TTIN,TTOU --block-signal "$0" armored - "$1" daemon 7>&1`, user); out != "" || code != 0 {
		t.Fatal(out, code)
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
		status := string(call(t, daemon(t, user), &wire.Request{
			Op: wire.OpStart, ID: 1, EOF: true, Wait: time.Minute,
			Command: wire.Command{Args: []string{"/bin/cat", "/proc/self/status"}, Dir: "/", Keep: 1 << 16},
		}).Output[0])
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
	if out, code := shell(t, nil, `"$0" armored - - relay "$1" 0`, key.Name()); out != "LQ==" || code != 0 {
		t.Error(out, code)
	}
}

func TestSources(t *testing.T) {
	data := bytes.Repeat([]byte("0123456789\x00"), 300_000)
	prepare := func(t *testing.T) (key *wire.Key, dir string, input []byte) {
		key, dir = daemon(t, "-"), t.TempDir()
		return key, dir, key.SealRequest(1, &wire.Request{Op: wire.OpWrite, ID: 1, Path: dir + "/out", Data: data, EOF: true})
	}
	arrived := func(t *testing.T, key *wire.Key, dir, out string) {
		open(t, key, out)
		if got, _ := os.ReadFile(dir + "/out"); !bytes.Equal(got, data) {
			t.Errorf("%d bytes arrived", len(got))
		}
	}
	t.Run("parts", func(t *testing.T) {
		key, dir, input := prepare(t)
		send := func(count int) (string, int) {
			for i, part := range slices.Collect(slices.Chunk(input, 1<<20)) {
				_ = os.WriteFile(fmt.Sprint(dir, "/a:", i), part, 0o600)
			}
			return shell(t, nil, `"$0" armored "$1" - relay "$2" 0`, fmt.Sprintf("parts:%d:%s/a:", count, dir), key.Name())
		}
		out, code := send(5)
		if left, _ := os.ReadDir(dir); out != "" || code != exitNoInput || len(left) != 0 {
			t.Error("with a part missing:", out, code, left)
		}
		out, _ = send(4)
		arrived(t, key, dir, out)
		if left, _ := os.ReadDir(dir); len(left) != 1 {
			t.Error(left)
		}
	})
	t.Run("disc", func(t *testing.T) {
		key, dir, input := prepare(t)
		_ = os.WriteFile(dir+"/old", fmt.Appendf(make([]byte, labelOffset), "%-32s", "NEWER"), 0o600)
		_ = os.WriteFile(dir+"/new", fmt.Appendf(make([]byte, labelOffset), "%-32s%s padding", "NEW", input), 0o600)
		out, _ := shell(t, nil, mounting(t, `mount -t tmpfs none /dev; touch /dev/null; ln -s "$1/old" /dev/sr0
			(sleep 0.2; ln -s "$1/new" /dev/sr1) & "$0" armored "$2" - relay "$3" 0`),
			dir, fmt.Sprintf("disc:NEW:%d:%d", labelOffset+labelSize, len(input)), key.Name())
		arrived(t, key, dir, out)
	})
	t.Run("malformed", func(t *testing.T) {
		for _, source := range []string{"-", "parts:x:y", "disc:A:1", "other"} {
			if out, code := shell(t, nil, `echo '!!!!' | "$0" armored "$1" - relay name 0`, source); out != "" || code != exitNoInput {
				t.Error(source, out, code)
			}
		}
	})
}

func TestProtect(t *testing.T) {
	out, code := shell(t, nil, mounting(t, `touch "$1/a"; "$0" protect "$1"; "$0" protect "$1"
		touch "$1/b" || ls "$1"; grep -c "$1" /proc/self/mountinfo`), t.TempDir())
	if out != "a\n1\n" || code != 0 {
		t.Error(out, code)
	}
}

func TestReach(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	// The near end of a connection holds a port on which nothing listens.
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	listening, closed := listener.Addr().String(), conn.LocalAddr().String()
	for want, targets := range map[string][]string{"open \n": {closed}, "open " + listening + "\n": {closed, listening}} {
		if out, code := shell(t, nil, `"$0" reach "$@"`, targets...); out != want || code != 0 {
			t.Errorf("%v: %q, %d", targets, out, code)
		}
	}
}
