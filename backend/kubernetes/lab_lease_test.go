package kubernetes

import (
	"bufio"
	"os"
	"os/exec"
	"testing"
	"time"

	"paddock"
	"paddock/backend"
	"paddock/internal/testing/tier"
	"paddock/spec"
)

// killedRun runs the paddock command until it has a sandbox, kills it, and returns its state directory.
func (s *testbed) killedRun() string {
	dir := s.TempDir()
	cmd := exec.Command("paddock", "run", "--image", labImage, "--", "sh", "-c", "echo up; sleep 600")
	cmd.Env = append(os.Environ(), "PADDOCK_STATE_DIR="+dir, "KUBECONFIG="+s.options.Kubeconfig, "PADDOCK_K8S_RUNTIME_CLASS=runc")
	out, err := cmd.StdoutPipe()
	must(s.T, err)
	must(s.T, cmd.Start())
	_, readErr := bufio.NewReader(out).ReadString('\n')
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
	must(s.T, readErr)
	return dir
}

// otherRuns is a label selector.
func otherRuns(run *paddock.Run) string { return runLabel + "," + runLabel + "!=" + run.ID() }

func TestAKilledRunExpiresAndALiveOneStays(t *testing.T) {
	s := parallelTestbed(t, tier.Lab)
	s.options.Lease = time.Minute // so that it is renewed during the test
	run := s.newRun()
	alive := s.open(run, spec.ForImage(labImage)).Default()
	s.killedRun()
	contains(t, s.list(otherRuns(run)), "pod/", "networkpolicy", "job")

	// A lease that is short enough to wait for could run out during the start. So the test brings the deadline forward.
	lease := s.kubectl("", "get", "jobs", "-l", otherRuns(run), "-o", "name")
	s.kubectl("", "patch", lease, "-p", `{"spec": {"activeDeadlineSeconds": 1}}`)
	eventually(t, "the cluster removes the killed run", func() bool { return s.list(otherRuns(run)) == "" })
	eventually(t, "the live run renews its lease", func() bool {
		return s.kubectl("", "get", "jobs", "-o", "jsonpath={.items[0].spec.activeDeadlineSeconds}") != "60"
	})
	want(t, "the live run", s.sh(alive, "echo alive"), "alive")
}

func TestARunWhoseLeaseWasDeletedStartsSandboxesAgain(t *testing.T) {
	s := parallelTestbed(t, tier.Full)
	s.options.Lease = time.Minute
	run := s.newRun()
	s.open(run, spec.ForImage(labImage))
	s.kubectl("", "delete", "jobs", "--all")
	eventually(t, "a new sandbox", func() bool {
		sandbox, err := s.try(run, spec.ForImage(labImage))
		if err != nil || s.kubectl("", "get", "jobs", "-o", "name") == "" {
			return false // the run has not yet noticed
		}
		result, err := sandbox.Default().Exec(t.Context(), bash("echo new"))
		return err == nil && result.Stdout.Text() == "new\n"
	})
}

func TestCleanupRemovesADeadRunOnly(t *testing.T) {
	s := parallelTestbed(t, tier.Lab)
	run := s.newRun()
	alive := s.open(run, spec.ForImage(labImage)).Default()
	dir := s.killedRun()
	// This backend knows the namespace only from the dead run's record.
	removed, err := paddock.Cleanup(t.Context(), paddock.Options{StateDir: dir, Backends: []backend.Backend{New(Options{})}})
	must(t, err)
	want(t, "removed", len(removed), 1)
	want(t, "left", s.list(otherRuns(run)), "")
	want(t, "the live run", s.sh(alive, "echo alive"), "alive")
}
