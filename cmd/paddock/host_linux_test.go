package main

import (
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"paddock/internal/testing/testimage"
	"paddock/internal/testing/tier"
)

func TestProgressIsOnlyForATerminalAndHasNoColour(t *testing.T) {
	tier.Declare(t, tier.Quick)
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	image := strings.TrimPrefix(server.URL, "http://") + "/bare:1"
	tag, err := name.NewTag(image)
	if err == nil {
		err = remote.Write(tag, testimage.Bare(t))
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("NO_COLOR", "1")
	useTempDirs(t)
	s := onTerminal(t, "run", "--image", image, "--", "none")
	shown, _ := io.ReadAll(s)
	_ = s.cmd.Wait()
	if !strings.Contains(string(shown), "% |") || regexp.MustCompile(`\x1b\[[0-9;]*m`).Match(shown) {
		t.Errorf("the terminal got %q", shown)
	}

	useTempDirs(t)
	piped, _ := exec.Command("paddock", "run", "--image", image, "--", "none").CombinedOutput()
	if !strings.Contains(string(piped), image) || strings.ContainsAny(string(piped), "\r\x1b%") {
		t.Errorf("the pipe got %q", piped)
	}
}

// The limit belongs to a user namespace of the test's own, so the machine's stays as it is.
func TestDoctorWhereUserNamespacesAreForbidden(t *testing.T) {
	tier.Declare(t, tier.Quick)
	useTempDirs(t)
	t.Setenv("DOCKER_HOST", "unix://"+t.TempDir()+"/none")
	t.Setenv("KUBECONFIG", t.TempDir()+"/none")
	t.Setenv("PROXMOX_HOST", "")
	doctor := exec.Command("sh", "-c", "echo 0 >/proc/sys/user/max_user_namespaces && exec paddock doctor")
	doctor.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	said, _ := doctor.CombinedOutput()
	for _, want := range []string{
		"NO  embedded: .*sysctl user.max_user_namespaces=.*other backends",
		"NO  docker: ", "NO  kubernetes: ", "NO  proxmox: ", "no backend works",
	} {
		if !regexp.MustCompile(want).Match(said) || doctor.ProcessState.ExitCode() != 1 {
			t.Errorf("want %q and exit code 1, got %d:\n%s", want, doctor.ProcessState.ExitCode(), said)
		}
	}
}
