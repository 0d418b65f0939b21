package proxmox

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"paddock"
	"paddock/backend"
	"paddock/backend/proxmox/internal/pve"
	"paddock/internal/testing/tier"
)

// childStateVariable makes the test program run childRunMain, with this state directory.
const childStateVariable = "PADDOCK_TEST_CHILD_STATE"

// childRunMain opens a sandbox, prints the run's id and waits to be killed.
func childRunMain(stateDir string) (exitCode int) {
	run, err := paddock.NewRun(paddock.Options{Backends: []backend.Backend{New(Options{})}, StateDir: stateDir})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer run.Close()
	if _, err := run.Open(context.Background(), oneVMWithoutAgent(openNetwork), paddock.OpenOptions{}); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	fmt.Println(run.ID())
	_, _ = io.Copy(io.Discard, os.Stdin)
	return 0
}

// A childRun is a run in another process, which has one sandbox.
type childRun struct {
	id       string
	stateDir string
	cmd      *exec.Cmd
}

func startChildRun(t *testing.T) *childRun {
	t.Helper()
	c := &childRun{stateDir: t.TempDir(), cmd: exec.CommandContext(t.Context(), os.Args[0])}
	c.cmd.Env = append(os.Environ(), childStateVariable+"="+c.stateDir)
	c.cmd.Stderr = os.Stderr
	_, err := c.cmd.StdinPipe() // stays open for as long as this process lives
	must(t, err)
	stdout, err := c.cmd.StdoutPipe()
	must(t, err)
	must(t, c.cmd.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	c.id = strings.TrimSpace(line)
	return c
}

func (c *childRun) kill(t *testing.T) {
	t.Helper()
	must(t, c.cmd.Process.Kill())
	_ = c.cmd.Wait()
}

// findVM returns the one VM that has a run's id in its tags.
func findVM(t *testing.T, run string) vmSummary {
	t.Helper()
	vms, err := operator().listVMs(t.Context())
	must(t, err)
	vms = slices.DeleteFunc(vms, func(vm vmSummary) bool { return !strings.Contains(vm.Tags, run) })
	if len(vms) != 1 {
		t.Fatalf("the run %s has %d VMs, want 1", run, len(vms))
	}
	return vms[0]
}

// addLookalikeZones gives the operator zones whose ids have the form of ours, and of the Proxmox plugin's.
func addLookalikeZones(t *testing.T) {
	t.Helper()
	zones := []string{"qabcdefg", "abc123z"}
	for _, zone := range zones {
		operatorDo(t, http.MethodPost, "/cluster/sdn/zones", pve.Params{"type": "simple", "zone": zone})
	}
	operatorApply(t)
	t.Cleanup(func() {
		for _, zone := range zones {
			operatorDo(t, http.MethodDelete, "/cluster/sdn/zones/"+zone, nil)
		}
		operatorApply(t)
	})
}

// copyVM gives the operator a VM with the tags and description of another.
func copyVM(t *testing.T, original vmSummary, id int) {
	t.Helper()
	srv := operator()
	config, err := srv.readConfig(t.Context(), int(original.ID))
	must(t, err)
	params := pve.Params{"vmid": id, "tags": original.Tags, "description": config["description"]}
	must(t, srv.api.Task(t.Context(), http.MethodPost, srv.nodePath+"/qemu", params))
}

func TestCleanupAfterAKilledRun(t *testing.T) {
	tier.Declare(t, tier.Lab)
	f := newFixture(t, Options{})
	bystander := f.open(oneVM(openNetwork))
	addLookalikeZones(t)
	zonesBefore := allZones(t)

	child := startChildRun(t)
	cleanUp := func() int {
		removed, err := paddock.Cleanup(t.Context(), paddock.Options{Backends: []backend.Backend{New(Options{})}, StateDir: child.stateDir})
		must(t, err)
		return len(removed)
	}
	want(t, "removed while it lives", cleanUp(), 0)
	const copyID = 99_999
	copyVM(t, findVM(t, child.id), copyID)
	child.kill(t)
	want(t, "removed once it is dead", cleanUp(), 1)
	operatorDeleteVM(t, copyID) // this fails if the cleanup has taken the copy
	want(t, "left of the dead run", objectsOf(t, child.id), "")
	want(t, "zones", allZones(t), zonesBefore)
	want(t, "the other run's default routes", f.output(bystander, "ip -4 route | grep -c default"), "1")
}

// TestALeaseLastsAsLongAsItIsRenewed covers the timing, on a simulated clock.
func TestALeaseRunsOut(t *testing.T) {
	tier.Declare(t, tier.Lab)
	f := newFixture(t, Options{})
	zonesBefore := allZones(t)
	child := startChildRun(t)
	child.kill(t)
	f.server.reapExpiredRuns(t.Context(), ignoreNotice)
	want(t, "its VM while the lease lasts", findVM(t, child.id).Status, "running")

	expired := mark{run: child.id, sandbox: "lease"}.text("1")
	operatorDo(t, http.MethodPut, "/pools", pve.Params{"poolid": f.server.leasePoolID(child.id), "comment": expired})
	f.server.reapExpiredRuns(t.Context(), ignoreNotice)
	want(t, "left of the dead run", objectsOf(t, child.id), "")
	want(t, "zones", allZones(t), zonesBefore)
}
