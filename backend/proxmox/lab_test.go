package proxmox

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"paddock"
	"paddock/backend"
	"paddock/backend/proxmox/internal/pve"
	"paddock/spec"
)

// The template is the lab's, or one like it on a real server.
var (
	labMachine = &spec.Machine{Template: cmp.Or(os.Getenv("PADDOCK_LAB_TEMPLATE"), "paddock-lab")}
	labLimits  = spec.Limits{Memory: 512 << 20, CPUs: 1}
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func says(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, w := range words {
		if !strings.Contains(fmt.Sprint(err), w) {
			t.Errorf("got the error %v, want %q in it", err, w)
		}
	}
}

func needServer(t testing.TB) {
	if os.Getenv("PADDOCK_BACKEND") != "proxmox" {
		t.Skip(`this needs a server; "make test-proxmox" runs it`)
	}
}

// A rig is a backend of its own, with a run. The server must hold nothing of the run's in the end.
type rig struct {
	*testing.T
	backend  *proxmox
	settings *settings
	server   *server
	run      *paddock.Run

	mu      sync.Mutex
	meddle  func(*http.Request, http.RoundTripper) (*http.Response, error)
	notices []string
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func newRig(t *testing.T, options Options) *rig {
	needServer(t)
	r := &rig{T: t}
	options.wrap = func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			r.mu.Lock()
			meddle := r.meddle
			r.mu.Unlock()
			if meddle != nil {
				return meddle(request, next)
			}
			return next.RoundTrip(request)
		})
	}
	r.backend = New(options).(*proxmox)
	var err error
	r.settings, err = r.backend.settings()
	must(t, err)
	r.server = r.settings.servers[0]
	r.run, err = paddock.NewRun(paddock.Options{Backends: []backend.Backend{r.backend}, StateDir: t.TempDir()})
	must(t, err)
	t.Cleanup(func() {
		r.intercept(nil)
		must(t, r.run.Close())
		want(t, "left after the run", held(t, r.run.ID()), "")
	})
	return r
}

// onStandIn is newRig for a test that changes the server, or looks behind its API.
func onStandIn(t *testing.T, options Options) *rig {
	if needServer(t); os.Getenv("PADDOCK_LAB_STANDIN") == "" {
		t.Skip("this needs the lab's stand-in")
	}
	return newRig(t, options)
}

func (r *rig) intercept(meddle func(*http.Request, http.RoundTripper) (*http.Response, error)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.meddle = meddle
}

// answer is a reply that the server never gave.
func answer(data string) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(`{"data": ` + data + "}"))}, nil
}

var operator = sync.OnceValue(func() *server {
	s, err := readSettings(Options{wrap: func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			r.URL.Path = strings.Replace(r.URL.Path, "/api2/json/lab/", "/lab/", 1)
			return next.RoundTrip(r)
		})
	}})
	if err != nil {
		panic(err)
	}
	return s.servers[0]
})

// ask is a request of the operator's own.
func ask[T any](t testing.TB, method, path string, params pve.Params) (result T) {
	t.Helper()
	must(t, operator().api.Do(background, method, path, params, &result))
	return result
}

// tellStandIn reaches the stand-in's routes for tests.
func tellStandIn(t *testing.T, route string, params pve.Params) {
	ask[any](t, http.MethodPost, "/lab/"+route, params)
}

// held lists what on the server names a run, and zones of ours that have no VNet.
func held(t *testing.T, run string) (found string) {
	v := operator()
	for _, path := range []string{v.node + "/qemu", v.node + "/firewall/rules", v.storage() + "/content", "/cluster/sdn/vnets", "/pools"} {
		for _, item := range ask[[]map[string]any](t, http.MethodGet, path, nil) {
			if text := fmt.Sprint(item); strings.Contains(text, run) {
				found += path + ": " + text + "\n"
			}
		}
	}
	return found
}

func zones(t *testing.T) (names string) {
	for _, z := range ask[[]struct{ Zone string }](t, http.MethodGet, "/cluster/sdn/zones", pve.Params{"pending": true}) {
		names += z.Zone + " "
	}
	return names
}

// machineOn returns one idle VM on these networks.
func machineOn(networks ...spec.Network) *spec.Spec {
	s := &spec.Spec{Networks: networks, Boxes: []spec.Box{{Name: "default", Machine: labMachine, Limits: labLimits, Idle: true, WorkDir: "/tmp"}}}
	for _, n := range networks {
		s.Boxes[0].Networks = append(s.Boxes[0].Networks, spec.Attachment{Network: n.Name})
	}
	return s
}

var openNetwork = spec.Network{Name: "open", Open: true}

func (r *rig) try(s *spec.Spec) (*paddock.Sandbox, error) {
	return r.run.Open(r.Context(), s, paddock.OpenOptions{Notify: func(n backend.Notice) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.notices = append(r.notices, n.Text)
	}})
}

func (r *rig) open(s *spec.Spec) *paddock.Sandbox {
	r.Helper()
	sandbox, err := r.try(s)
	must(r, err)
	return sandbox
}

func (r *rig) noticed(text string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Contains(strings.Join(r.notices, "\n"), text)
}

// inner is the backend's own side of a sandbox.
func (r *rig) inner(s *paddock.Sandbox) *sandbox {
	r.server.mu.Lock()
	defer r.server.mu.Unlock()
	return r.server.reserved[mark{r.run.ID(), s.ID()}.tag()]
}

func (r *rig) exec(s *paddock.Sandbox, script string) (*paddock.Result, error) {
	return s.Default().Exec(r.Context(), paddock.Command{Args: []string{"bash", "-c", script}})
}

func (r *rig) sh(s *paddock.Sandbox, script string) string {
	r.Helper()
	result, err := r.exec(s, script)
	must(r, err)
	return string(bytes.TrimSpace(result.Stdout.Data))
}

// until waits for a condition, for as long as the tests may run.
func (r *rig) until(holds func() bool) {
	r.Helper()
	for !holds() {
		if !pve.Sleep(r.Context(), watchInterval/4) {
			r.FailNow()
		}
	}
}
