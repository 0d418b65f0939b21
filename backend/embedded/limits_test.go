//go:build linux

package embedded

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"paddock"
	"paddock/backend"
	"paddock/internal/cgroup"
	"paddock/internal/container"
	"paddock/internal/image"
	"paddock/spec"
)

func needCgroup(t *testing.T, controller string) {
	if cgroup.Parent().Has(controller) {
		return
	} else if os.Getenv("PADDOCK_TEST_CGROUPS") != "" || !rootless() && os.Getenv("CI") != "" {
		t.Fatalf("there is no %s control group", controller)
	}
	t.Skipf("this user has no %s control group", controller)
}

func limited(t *testing.T, limits spec.Limits) *paddock.Sandbox {
	return open(t, testImage(t), func(b *spec.Box) { b.Limits = limits })
}

func TestMemoryLimit(t *testing.T) {
	needCgroup(t, cgroup.Memory)
	const hog = "head -c 160000000 /dev/zero | tail >/dev/null"
	want(t, "without the limit", sh(t, limited(t, spec.Limits{}), hog), "")

	box := limited(t, spec.Limits{Memory: 128 << 20})
	want(t, "a file larger than memory", sh(t, box, "head -c 160000000 /dev/zero >/tmp/file"), "")
	_, err := box.Default().Exec(t.Context(), paddock.Command{Args: []string{"bash", "-c", hog}})
	if dead, ok := errors.AsType[*paddock.UnavailableError](err); !ok || !strings.Contains(dead.Reason, "out of memory") {
		t.Errorf("got %v, want the box to run out of memory", err)
	}
}

func TestCPULimit(t *testing.T) {
	needCgroup(t, cgroup.CPU)
	// The kernel's own count of the times that it held the box back.
	throttled := func(limits spec.Limits) bool {
		box := limited(t, limits)
		sh(t, box, "timeout 1 bash -c 'while :; do :; done'; true")
		stat, err := os.ReadFile(filepath.Join(cgroup.Parent().Child("paddock-" + box.ID() + "-0").Dirs[cgroup.CPU], "cpu.stat"))
		must(t, err)
		return !strings.Contains(string(stat), "nr_throttled 0\n")
	}
	if free, held := throttled(spec.Limits{}), throttled(spec.Limits{CPUs: 0.2}); free || !held {
		t.Errorf("throttled without a limit: %t; with one: %t", free, held)
	}
}

func TestProcessLimit(t *testing.T) {
	// It starts up to 200 processes, spread over as many users as it is told.
	count := func(box *paddock.Sandbox, users string) int {
		sh(t, box, `for u in $(seq `+users+`); do
			setpriv --reuid $u sh -c 'for i in $(seq $((200 / `+users+`))); do sleep 600 & done' >/dev/null 2>&1; done; true`)
		n, err := strconv.Atoi(sh(t, box, `n=0; for p in /proc/[0-9]*; do read -r c <$p/comm; [ $c = sleep ] && ((n++)); done; echo $n`))
		must(t, err)
		return n
	}
	if n := count(limited(t, spec.Limits{}), "1"); n != 200 {
		t.Errorf("without a limit %d started", n)
	}
	if n := count(limited(t, spec.Limits{Processes: 30}), "1"); n < 20 || n > 30 {
		t.Errorf("with a limit of 30, %d started", n)
	}
	if n := count(limited(t, spec.Limits{Processes: 30}), "10"); n > 30+container.GuestRoom {
		t.Errorf("root got round the limit by changing user: %d started", n)
	}
}

func TestForkBombTimesOut(t *testing.T) {
	box := limited(t, spec.Limits{Processes: 100})
	_, err := box.Default().Exec(t.Context(), paddock.Command{Args: []string{"bash", "-c", "b() { b | b & }; b; while :; do :; done"}, Timeout: 2 * time.Second})
	if _, ok := errors.AsType[*paddock.TimeoutError](err); !ok {
		t.Fatalf("got %v, want a timeout", err)
	}
	// With builtins only: a child of this shell is called bash too, until it runs its program.
	const living = `n=0; for p in /proc/[0-9]*; do read -r pid name state _ <$p/stat && [[ $name == "(bash)" && $state != Z && $pid != $$ ]] && ((n++)); done 2>/dev/null; echo $n`
	want(t, "afterwards", sh(t, box, living), "0")
	want(t, "the control", sh(t, box, "(while :; do :; done) & "+living), "1")
}

func TestDiskLimit(t *testing.T) {
	free, small := limited(t, spec.Limits{}), limited(t, spec.Limits{Disk: 20 << 20})
	for _, path := range []string{"/file", "/tmp/file", "/usr/file"} {
		write := func(s *paddock.Sandbox) error {
			return s.Default().WriteFile(t.Context(), path, bytes.NewReader(make([]byte, 21<<20)), paddock.WriteOptions{})
		}
		must(t, write(free))
		if err := write(small); !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("%s: got %v, want no space", path, err)
		}
		sh(t, small, "rm "+path)
	}
}

func TestLimitsThatCannotBeEnforced(t *testing.T) {
	try := func(limits spec.Limits, waive ...string) (warnings string, err error) {
		b := New(Options{CacheDir: cache, WaiveLimits: append([]string{}, waive...)})
		b.(*embedded).cgroups = func() cgroup.Group { return cgroup.Group{} }
		s := spec.ForImage(image.HostName)
		s.Boxes[0].Limits = limits
		_, err = newRun(t, b).Open(t.Context(), s, paddock.OpenOptions{Backend: "embedded", Notify: func(n backend.Notice) {
			if n.Kind == backend.Warning {
				warnings += n.Text
			}
		}})
		return warnings, err
	}
	stated := spec.Limits{Memory: 1 << 30, CPUs: 1}
	_, err := try(stated)
	if refusal, ok := errors.AsType[*spec.Error](err); !ok || len(refusal.Problems) != 2 || !strings.Contains(err.Error(), "PADDOCK_WAIVE_LIMITS=memory") {
		t.Errorf("stated limits: %v", err)
	}
	if _, err := try(stated, "cpu"); err == nil {
		t.Error("waiving the CPU limit waived the memory limit too")
	}
	if warnings, err := try(stated, "cpu", "memory"); err != nil || !strings.Contains(warnings, "no cpu or memory limit") {
		t.Errorf("waived limits: %v, warnings %q", err, warnings)
	}
	if warnings, err := try(spec.Limits{}); err != nil || !strings.Contains(warnings, "no cpu or memory limit") {
		t.Errorf("default limits: %v, warnings %q", err, warnings)
	}
}
