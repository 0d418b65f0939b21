package kubernetes

import (
	"bufio"
	"context"
	"errors"
	"os"
	"os/exec"
	"testing"
	"time"

	"paddock"
	"paddock/backend"
	"paddock/spec"
)

// killed runs the paddock command until it has a sandbox, kills it, and returns its state folder.
func (s *site) killed(env ...string) string {
	dir := s.TempDir()
	cmd := exec.Command("paddock", "run", "--image", labImage, "--", "sh", "-c", "echo up; sleep 600")
	cmd.Env = append(append(os.Environ(), "PADDOCK_STATE_DIR="+dir, "KUBECONFIG="+s.options.Kubeconfig, "PADDOCK_K8S_RUNTIME_CLASS=runc"), env...)
	out, err := cmd.StdoutPipe()
	must(s.T, errors.Join(err, cmd.Start()))
	_, err = bufio.NewReader(out).ReadString('\n')
	must(s.T, errors.Join(err, cmd.Process.Kill()))
	_ = cmd.Wait()
	return dir
}

func TestAKilledRunExpiresAndALiveOneStays(t *testing.T) {
	s := parallelSite(t)
	s.options.Lease = 20 * time.Second
	run := s.run()
	alive := s.open(run, spec.ForImage(labImage)).Default()
	others := runLabel + "," + runLabel + "!=" + run.ID()
	s.killed("PADDOCK_K8S_LEASE=20")
	contains(t, s.owned(others), "pod/", "networkpolicy", "job")
	eventually(t, "the lease runs out", func() bool { return s.owned(others) == "" })
	want(t, "the older run", s.sh(alive, "echo alive"), "alive")

	// A run whose lease is gone, as after a long sleep, begins another.
	s.kubectl("", "delete", "jobs", "--all")
	eventually(t, "a new sandbox", func() bool {
		sandbox, err := s.try(run, spec.ForImage(labImage))
		return err == nil && s.sh(sandbox.Default(), "echo new") == "new"
	})
}

func TestCleanupRemovesADeadRunOnly(t *testing.T) {
	s := parallelSite(t)
	run := s.run()
	alive := s.open(run, spec.ForImage(labImage)).Default()
	dir := s.killed()
	// This backend has no word of the namespace but the dead run's record.
	removed, err := paddock.Cleanup(context.Background(), paddock.Options{StateDir: dir, Backends: []backend.Backend{New(Options{})}})
	must(t, err)
	want(t, "removed", len(removed), 1)
	want(t, "left", s.owned(runLabel+","+runLabel+"!="+run.ID()), "")
	want(t, "the live run", s.sh(alive, "echo alive"), "alive")
}
