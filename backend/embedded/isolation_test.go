//go:build linux

package embedded

import (
	"archive/tar"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"paddock"
	"paddock/internal/image/store"
	"paddock/internal/run/state"
	"paddock/internal/testing/testimage"
	"paddock/internal/testing/tier"
	"paddock/spec"
)

// Each probe looks for something that the test put on the host. Run on the host
// it must find it, which is the control, and run in a box it must not.
func TestBoxSeesNothingOfTheHost(t *testing.T) {
	secret := state.NewID()
	t.Setenv("PADDOCK_TEST_SECRET", secret)
	file := filepath.Join(t.TempDir(), secret)
	must(t, os.WriteFile(file, nil, 0o644))
	process := exec.Command("sleep", "600")
	process.Args[0] = secret
	must(t, process.Start())
	defer func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	}()
	server, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer server.Close()
	abstract, err := net.Listen("unix", "@"+secret)
	must(t, err)
	defer abstract.Close()
	hostname, err := os.Hostname()
	must(t, err)
	kernel, err := os.ReadFile("/proc/sys/kernel/osrelease")
	must(t, err)

	// The first letter is in brackets, so that a probe does not find its own command line.
	pattern := "[" + secret[:1] + "]" + secret[1:]
	probes := map[string]string{
		"file":               "test -e " + file,
		"file, through proc": "ls /proc/[0-9]*/root" + file + " | grep -q .",
		"process":            "grep -qsa '^" + pattern + "' /proc/[0-9]*/cmdline",
		"variable":           "grep -qsa 'SECRET=" + pattern + "' /proc/[0-9]*/environ",
		"port":               fmt.Sprintf(": </dev/tcp/127.0.0.1/%d", server.Addr().(*net.TCPAddr).Port),
		"socket":             "grep -q '" + pattern + "' /proc/net/unix",
		"name":               "test $(uname -n) = " + hostname,
		"kernel":             "test $(uname -r) = " + strings.TrimSpace(string(kernel)),
	}
	box := open(t, testImage(t), nil)
	for name, probe := range probes {
		if err := exec.Command("bash", "-c", probe).Run(); err != nil {
			t.Errorf("%s: the control failed: %v", name, err)
		}
		want(t, name, sh(t, box, "if ("+probe+") 2>/dev/null; then echo found; fi"), "")
	}
	want(t, "interfaces", sh(t, box, "grep : /proc/net/dev | cut -d: -f1"), "lo")
	want(t, "variables", sh(t, box, "compgen -e | grep -vxE 'HOME|HOSTNAME|LANG|PATH|PWD|SHLVL|_' || true"), "")
	want(t, "disks", sh(t, box, "find /dev -type b"), "")
}

func TestHostImageIsOnlyUsr(t *testing.T) {
	tier.Declare(t, tier.Quick)
	t.Parallel()
	box := open(t, store.HostName, nil)
	want(t, "homes", sh(t, box, "find /home /root -mindepth 1"), "")
	want(t, "users", sh(t, box, "cut -d: -f1 /etc/passwd"), "root\nnobody")
	mark := "/usr/" + state.NewID()
	want(t, "writing", sh(t, box, "touch "+mark+" && rm /usr/bin/yes && ls "+mark), mark)
	if _, err := os.Stat(mark); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the box wrote %s on the host: %v", mark, err)
	}
	want(t, "another box", sh(t, open(t, store.HostName, nil), "ls /usr/bin/yes"), "/usr/bin/yes")
}

// A box that may mount still cannot write to what the host lends it. The test uses a copy
// of mount, since in an ordinary user's box the host's mount is setuid to nobody.
func TestGuestStaysReadOnly(t *testing.T) {
	t.Parallel()
	box := open(t, testImage(t), func(b *spec.Box) { b.Security.CapAdd = []string{"ALL"} })
	const script = `cat /bin/mount >/tmp/mount; chmod +x /tmp/mount; PATH=/tmp:$PATH
		mount -t tmpfs none /mnt && echo mounts; mount -o remount,rw /.paddock; mount -o remount,bind,rw /.paddock
		for f in /tmp/new /.paddock/new; do touch $f && echo $f; done
		chmod 777 /.paddock/paddock-guest && echo chmod; true`
	want(t, "writes", sh(t, box, script), "mounts\n/tmp/new")
}

func TestLayersAsTheBoxSeesThem(t *testing.T) {
	tier.Declare(t, tier.Quick)
	t.Parallel()
	lower := testimage.Tar(t,
		testimage.Dir("data", 0o2750).OwnedBy(1234),
		testimage.File("data/setuid", 0o4711, "old").OwnedBy(70000),
		testimage.File("data/deleted", 0o644, ""),
		testimage.Dir("etc", 0o751).OwnedBy(9),
		testimage.File("etc/kept", 0o600, "").OwnedBy(7))
	upper := testimage.Tar(t, testimage.File("data/.wh.deleted", 0, ""), testimage.Link("data/twin", "data/setuid"))
	load(t, "layers:1", testimage.Bare(t, lower, upper))
	box := open(t, "layers:1", nil).Default()

	var archive strings.Builder
	must(t, box.ReadTree(t.Context(), "/data", &archive, paddock.TreeOptions{}))
	var names []string
	r := tar.NewReader(strings.NewReader(archive.String()))
	for {
		h, err := r.Next()
		if err != nil {
			break
		}
		names = append(names, fmt.Sprintf("%s %o", h.Name, h.Mode))
	}
	want(t, "files", strings.Join(names, ", "), "data 750, data/setuid 711, data/twin 711")
	for user, allowed := range map[string]bool{"7": true, "8": false} {
		if _, err := box.ReadFile(t.Context(), "/etc/kept", paddock.ReadOptions{User: user}); (err == nil) != allowed {
			t.Errorf("user %s reading a file of user 7: %v", user, err)
		}
	}
	// /etc is also in the writable layer, for /etc/hosts, and must keep its owner there.
	must(t, box.WriteFile(t.Context(), "/etc/new", strings.NewReader(""), paddock.WriteOptions{User: "9"}))
}

func TestImageSettingsApply(t *testing.T) {
	tier.Declare(t, tier.Quick)
	t.Parallel()
	accounts := testimage.Tar(t, testimage.File("etc/passwd", 0o644, "app:x:500:501::/home/app:/none\n"))
	load(t, "settings:1", testimage.New(t, v1.Config{User: "app", WorkingDir: "/srv/app"}, accounts))
	box := open(t, "settings:1", nil).Default()
	status, err := box.ReadFile(t.Context(), "/proc/1/status", paddock.ReadOptions{})
	must(t, err)
	if !strings.Contains(string(status), "Uid:\t500\t") || !strings.Contains(string(status), "Gid:\t501\t") {
		t.Errorf("the first process is not the image's user:\n%s", status)
	}
	must(t, box.WriteFile(t.Context(), "file", strings.NewReader(""), paddock.WriteOptions{User: "root"}))
	_, err = box.ReadFile(t.Context(), "/srv/app/file", paddock.ReadOptions{})
	must(t, err)
}

func TestSudoAndPingFollowCapabilities(t *testing.T) {
	t.Parallel()
	name := labImage(t)
	const rawSocket = `python3 -c 'import socket; socket.socket(socket.AF_INET, socket.SOCK_RAW, 1)' && echo raw`
	for _, c := range []struct {
		security        spec.Security
		sudo, ping, raw string
	}{
		{spec.Security{}, "0", "pong", "raw"},
		{spec.Security{NoNewPrivileges: true}, "exit 1", "", "raw"},
		{spec.Security{CapDrop: []string{"NET_RAW"}}, "0", "exit 126", "exit 1"},
		{spec.Security{CapDrop: []string{"ALL"}}, "exit 1", "exit 126", "exit 1"},
	} {
		box := open(t, name, func(b *spec.Box) {
			b.User = "nobody"
			b.Security = c.security
		})
		what := fmt.Sprintf("%v, no new privileges %t: ", c.security.CapDrop, c.security.NoNewPrivileges)
		shAs(t, box, "root", "echo 'nobody ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/nobody")
		want(t, what+"sudo", sh(t, box, "sudo -n id -u"), c.sudo)
		want(t, what+"raw socket as root", shAs(t, box, "root", rawSocket), c.raw)
		want(t, what+"raw socket", sh(t, box, rawSocket), "exit 1")
		if c.ping != "" {
			want(t, what+"ping", sh(t, box, "ping -c1 127.0.0.1 >/dev/null && echo pong"), c.ping)
		}
	}
}
