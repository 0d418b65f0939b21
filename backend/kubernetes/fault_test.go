package kubernetes

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"paddock"
	"paddock/spec"
)

func (s *site) podOf(sandbox *paddock.Sandbox, name string) string {
	return s.kubectl("", "get", "pods", "-o", "jsonpath={.items[0].metadata.name}", "-l", sandboxLabel+"="+sandbox.ID()+","+podLabel+"="+name)
}

// running starts a command that waits for the file "go", and returns its outcome's channel.
func (s *site) running(b *paddock.Box) <-chan error {
	done := make(chan error, 1)
	go func() {
		result, err := b.Exec(s.Context(), bash("echo x >>/count; until [ -e /go ]; do sleep 0.1; done; echo done"))
		if err == nil && result.Stdout.Text() != "done\n" {
			err = fmt.Errorf("it printed %q", result.Stdout.Text())
		}
		done <- err
	}()
	s.sh(b, "until [ -e /count ]; do sleep 0.1; done")
	return done
}

// This changes the whole cluster, so it runs alone.
func TestACommandAndItsGatewaySurviveAnAPIServerRestart(t *testing.T) {
	s := newSite(t)
	sandbox := s.open(s.run(), composed(t, "services: {default: *box}\nx-paddock: {allow: [allowed.test]}"))
	b := sandbox.Default()
	done := s.running(b)
	s.sh(b, "getent hosts before.test")
	order(t, "restart-api-server")
	s.sh(b, "touch /go")
	must(t, <-done)
	want(t, "runs", s.sh(b, "cat /count"), "x")
	want(t, "the gateway", s.sh(b, "curl -s allowed.test"), "hello from allowed.test")
	network, err := sandbox.Network(t.Context(), 0)
	must(t, err)
	contains(t, network.Denials, "before.test")
}

func TestAGatewayRepeatsLookupsThatTheClusterLoses(t *testing.T) {
	s := parallelSite(t)
	sandbox := s.open(s.run(), composed(t, "services: {default: *box}\nx-paddock: {allow: [allowed.test]}"))
	gateway := s.kubectl("", "get", "pod", s.podOf(sandbox, gatewayName), "-o", "jsonpath={.status.podIP}")
	// Three tries, each for two kinds of address.
	nodeRule(t, "FORWARD -s "+gateway+" -p udp --dport 53 -m limit --limit 1/hour --limit-burst 6 -j DROP")
	want(t, "the answer", s.sh(sandbox.Default(), "curl -sS -m 60 http://allowed.test/"), "hello from allowed.test")
	rules := nodeFirewall(t, "-v", "-S", "FORWARD")
	want(t, "six were lost by "+rules, regexp.MustCompile(`-s `+gateway+`/32 .*-c 6 `).MatchString(rules), true)
}

func TestWhatTheClusterDoesToAPodIsAFault(t *testing.T) {
	evict := func(s *site, pod string) {
		s.kubectl(`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "`+pod+`"}}`,
			"create", "--raw", "/api/v1/namespaces/"+s.namespace+"/pods/"+pod+"/eviction", "-f", "-")
	}
	remove := func(s *site, pod string) { s.kubectl("", "delete", "pod", pod) }
	killGVisor := func(s *site, pod string) {
		files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
		for _, file := range files {
			if text, _ := os.ReadFile(file); strings.HasPrefix(string(text), "runsc-sandbox") && strings.Contains(string(text), s.namespace+"_"+pod) {
				pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
				must(s.T, syscall.Kill(pid, syscall.SIGKILL))
				return
			}
		}
		s.Fatal("the pod has no gVisor")
	}
	for says, c := range map[string]struct {
		pod string
		do  func(*site, string)
	}{"evicted": {"default-0", evict}, "stopped from outside": {"default-0", remove}, "gateway was lost": {gatewayName, remove}, "runtime is killed": {"default-0", killGVisor}} {
		t.Run(says, func(t *testing.T) {
			s := parallelSite(t)
			s.options.RuntimeClass = "gvisor"
			sandbox := s.open(s.run(), composed(t, "services: {default: *box}\nx-paddock: {allow: []}"))
			done := s.running(sandbox.Default())
			c.do(s, s.podOf(sandbox, c.pod))
			contains(t, as[*paddock.FaultError](t, <-done), says)
			_, err := sandbox.Default().Exec(t.Context(), bash("true"))
			contains(t, as[*paddock.FaultError](t, err), says)
		})
	}
}

func TestWhatABoxDoesToItselfIsNoFault(t *testing.T) {
	const eat = `exec python3 -c 'import time; x = b"x" * (400 << 20); time.sleep(600)'`
	for name, c := range map[string]struct{ settings, script, says string }{
		"memory":              {"mem_limit: 128m", eat, "ran out of memory"},
		"memory under gVisor": {"mem_limit: 128m, runtime: runsc", eat, "ran out of memory"},
		"disk":                {"x-paddock: {disk_limit: 20m}", "head -c 60M /dev/zero >/big; sleep 600", "disk limit"},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallelSite(t)
			from := composed(t, "services: {default: {image: IMAGE, "+c.settings+"}}\nx-paddock: {allow: []}")
			from.Boxes[0].Command = bash("until [ -e /go ]; do sleep 0.1; done; " + c.script).Args
			_, err := s.open(s.run(), from).Default().Exec(t.Context(), bash("touch /go; sleep 600"))
			_, fault := errors.AsType[*paddock.FaultError](err)
			want(t, fmt.Sprint("a fault: ", err), fault, false)
			contains(t, as[*paddock.UnavailableError](t, err), c.says)
		})
	}
}

// A tap sees the requests that a backend sends, and may answer them itself.
type tap struct {
	http.RoundTripper
	see func(*http.Request) *http.Response
}

func (t tap) RoundTrip(r *http.Request) (*http.Response, error) {
	if response := t.see(r); response != nil {
		return response, nil
	}
	return t.RoundTripper.RoundTrip(r)
}

func tapped(see func(*http.Request) *http.Response) func(*settings) {
	return func(s *settings) {
		s.wrap = func(next http.RoundTripper) http.RoundTripper { return tap{next, see} }
	}
}

func TestACommandTakesNoRequest(t *testing.T) {
	s := parallelSite(t)
	var execs, watches, others atomic.Int64
	run := s.run(tapped(func(r *http.Request) *http.Response {
		switch {
		case r.URL.Query().Get("watch") != "":
			watches.Add(1)
		case strings.HasSuffix(r.URL.Path, "/exec"):
			execs.Add(1)
		case strings.Contains(r.URL.Path, "default-0"):
			others.Add(1)
		}
		return nil
	}))
	boxes := []*paddock.Box{s.open(run, spec.ForImage(labImage)).Default()}
	want(t, "there is a watch", watches.Swap(0) > 0, true)
	boxes = append(boxes, s.open(run, spec.ForImage(labImage)).Default())
	before := execs.Load() + others.Load()
	for i := range 50 {
		want(t, "output", s.sh(boxes[i%2], "echo hello"), "hello")
	}
	want(t, "requests for starting", before > 0, true)
	want(t, "requests for commands", execs.Load()+others.Load()-before, 0)
	want(t, "further watches", watches.Load(), 0)
}

func TestAFailedRemovalIsNamedAndKeepsThePolicy(t *testing.T) {
	s := parallelSite(t)
	var refusing atomic.Bool
	run := s.run(tapped(func(r *http.Request) *http.Response {
		if refusing.Load() && r.Method == http.MethodDelete && strings.Contains(r.URL.Path, "pods/") && strings.HasSuffix(r.URL.Path, "other-1") {
			return &http.Response{StatusCode: http.StatusBadRequest, Body: http.NoBody}
		}
		return nil
	}))
	sandbox := s.open(run, composed(t, "services: {default: *box, other: *box}"))
	refusing.Store(true)
	contains(t, sandbox.Close(), "pods/paddock-"+sandbox.ID()+"-other-1", s.namespace, "context lab")
	contains(t, s.owned(sandboxLabel), "networkpolicy.networking.k8s.io/paddock-"+sandbox.ID()+"-other-1")
	refusing.Store(false)
	must(t, sandbox.Close())
	want(t, "left", s.owned(sandboxLabel), "")
}
