package proxmox

import (
	"bufio"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"paddock"
	"paddock/backend"
	"paddock/backend/proxmox/internal/pve"
	"paddock/spec"
)

// quick is a sandbox that starts without waiting for its VM to boot.
func quick(networks ...spec.Network) *spec.Spec {
	s := machineOn(networks...)
	s.Boxes[0].Machine = &spec.Machine{Template: labMachine.Template, NoAgent: true}
	return s
}

// TestDoomedRun is the process that doomed starts.
func TestDoomedRun(t *testing.T) {
	dir := os.Getenv("PADDOCK_TEST_DOOMED")
	if dir == "" {
		t.Skip("other tests run this")
	}
	run, err := paddock.NewRun(paddock.Options{Backends: []backend.Backend{New(Options{})}, StateDir: dir})
	must(t, err)
	_, err = run.Open(t.Context(), quick(openNetwork), paddock.OpenOptions{})
	must(t, err)
	fmt.Println(run.ID())
	_, _ = os.Stdin.Read(make([]byte, 1))
}

// doomed starts a run in another process, which has a sandbox when it returns.
func doomed(t *testing.T, env ...string) (run, stateDir string, kill func()) {
	stateDir = t.TempDir()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestDoomedRun$")
	cmd.Env = append(os.Environ(), append(env, "PADDOCK_TEST_DOOMED="+stateDir)...)
	_, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	run, err = bufio.NewReader(out).ReadString('\n')
	if run = strings.TrimSpace(run); err != nil || len(run) != 12 {
		t.Fatal(run, err)
	}
	return run, stateDir, func() {
		must(t, cmd.Process.Kill())
		_ = cmd.Wait()
	}
}

func TestCleanupAfterAKilledRun(t *testing.T) {
	r, v := newRig(t, Options{}), operator()
	ours := r.open(machineOn(openNetwork))
	// The operator's things have the form of our names, and of the plugin's.
	for _, zone := range []string{"qabcdefg", "abc123z"} {
		ask[any](t, http.MethodPost, "/cluster/sdn/zones", pve.Params{"type": "simple", "zone": zone})
	}
	must(t, v.apply(t.Context()))
	defer func() {
		must(t, v.removeNetworks(background, mark{run: "none"}, []string{"qabcdefg", "abc123z"}))
		must(t, v.apply(background))
	}()
	before := zones(t)

	run, dir, kill := doomed(t)
	cleanUp := func() int {
		removed, err := paddock.Cleanup(t.Context(), paddock.Options{Backends: []backend.Backend{New(Options{})}, StateDir: dir})
		must(t, err)
		return len(removed)
	}
	want(t, "removed while it lives", cleanUp(), 0)
	// And the operator keeps a copy of its VM, with the same name and description.
	all, err := v.list(t.Context())
	must(t, err)
	const copyID = 99_999
	for _, l := range all {
		if strings.Contains(l.Tags, run) {
			c, err := v.config(t.Context(), int(l.ID))
			must(t, err)
			must(t, v.api.Task(t.Context(), http.MethodPost, v.node+"/qemu", pve.Params{"vmid": copyID, "tags": l.Tags, "description": c["description"]}))
		}
	}
	kill()
	want(t, "removed once it is dead", cleanUp(), 1)
	must(t, v.api.Task(t.Context(), http.MethodDelete, v.vm(copyID), nil))
	want(t, "left of the dead run", held(t, run), "")
	want(t, "zones", zones(t), before)
	want(t, "the other run's VM", r.sh(ours, "ip -4 route | grep -c default"), "1")
}

func TestALeaseRunsOut(t *testing.T) {
	r, before := newRig(t, Options{}), zones(t)
	run, _, kill := doomed(t, "PADDOCK_PROXMOX_LEASE=10")
	reaped := func() bool {
		r.server.reap(t.Context(), func(backend.Notice) {})
		return held(t, run) == ""
	}
	for begun := time.Now(); time.Since(begun) < 13*time.Second; time.Sleep(time.Second) {
		want(t, "removed while it renews its lease", reaped(), false)
	}
	kill()
	r.until(reaped)
	want(t, "zones", zones(t), before)
}

// waitsItsTurn opens s in two runs at once. One must wait until the other's sandbox is removed.
func waitsItsTurn(t *testing.T, s *spec.Spec, reason string) {
	rigs, opened := []*rig{newRig(t, Options{}), newRig(t, Options{})}, make(chan *paddock.Sandbox)
	for _, r := range rigs {
		go func() {
			sandbox, err := r.try(s)
			if err != nil {
				t.Error(err)
			}
			opened <- sandbox
		}()
	}
	first := <-opened
	rigs[0].until(func() bool {
		return t.Failed() || rigs[0].noticed(reason) && first.Info().Run != rigs[0].run.ID() || rigs[1].noticed(reason) && first.Info().Run != rigs[1].run.ID()
	})
	select {
	case <-opened:
		t.Fatal("both started")
	default:
	}
	must(t, first.Close())
	<-opened
}

func TestRunsShareAServer(t *testing.T) {
	fixed := spec.Network{Name: "fixed", Open: true, Subnet: netip.MustParsePrefix("192.168.77.0/24")}
	t.Run("a fixed subnet", func(t *testing.T) { waitsItsTurn(t, quick(fixed), "another sandbox has the subnet 192.168.77.0/24") })
	t.Run("memory", func(t *testing.T) {
		onStandIn(t, Options{})
		tellStandIn(t, "settings", pve.Params{"memory": 1 << 30})
		defer tellStandIn(t, "settings", pve.Params{"memory": 16 << 30})
		waitsItsTurn(t, quick(), "other VMs leave too little")
	})
	t.Run("many at once", func(t *testing.T) {
		rigs, before := []*rig{newRig(t, Options{}), newRig(t, Options{})}, zones(t)
		var opening, closing errgroup.Group
		sandboxes, subnets := make([]*paddock.Sandbox, 8), map[netip.Prefix]bool{}
		for i := range sandboxes {
			opening.Go(func() (err error) {
				sandboxes[i], err = rigs[i%2].try(quick(openNetwork))
				return err
			})
		}
		must(t, opening.Wait())
		for i, s := range sandboxes {
			subnets[rigs[i%2].inner(s).routed()[0]] = true
			closing.Go(s.Close)
		}
		must(t, closing.Wait())
		want(t, "subnets", len(subnets), len(sandboxes))
		want(t, "zones", zones(t), before)
	})
	t.Run("a taken id", func(t *testing.T) {
		r, taken := newRig(t, Options{}), 0
		r.intercept(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
			if strings.HasSuffix(request.URL.Path, "/clone") && taken == 0 {
				for _, s := range r.server.reserved {
					taken = s.machines[0].id
				}
				must(t, operator().api.Task(background, http.MethodPost, r.server.node+"/qemu", pve.Params{"vmid": taken}))
			}
			return next.RoundTrip(request)
		})
		s := r.open(quick())
		want(t, "it has the stranger's id", r.inner(s).machines[0].id == taken, false)
		must(t, s.Close())
		must(t, operator().api.Task(background, http.MethodDelete, r.server.vm(taken), nil))
	})
	t.Run("an instance that is down", func(t *testing.T) {
		needServer(t)
		down := operator().Instance
		down.ID, down.Host, down.Port = "down", "127.0.0.1", 9
		r := newRig(t, Options{Instances: []Instance{down, operator().Instance}})
		r.open(quick())
		want(t, "the other was used", r.noticed("using the Proxmox instance default"), true)
	})
}
