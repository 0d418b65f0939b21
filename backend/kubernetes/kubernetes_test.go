package kubernetes

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"paddock"
	"paddock/backend"
	"paddock/backend/internal/conformance"
	"paddock/internal/run/state"
	"paddock/spec"
	"paddock/spec/compose"
	"paddock/spec/values"
)

const labImage = "paddock-lab:latest"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.500v, want %.500v", what, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

func contains(t *testing.T, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Errorf("got %.2000q, want %q in it", fmt.Sprint(got), part)
		}
	}
}

func as[E error](t *testing.T, err error) E {
	t.Helper()
	typed, ok := errors.AsType[E](err)
	if !ok {
		t.Fatalf("got error %v (%[1]T), want a %T", err, typed)
	}
	return typed
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for begun := time.Now(); !holds(); time.Sleep(200 * time.Millisecond) {
		if time.Since(begun) > 3*time.Minute {
			t.Fatal("it never happened:", what)
		}
	}
}

// inLab keeps these tests off any cluster but the lab's.
func inLab(t *testing.T) {
	if os.Getenv("PADDOCK_LAB_ADMIN") == "" {
		t.Skip(`this needs the lab's cluster; "make test-lab" runs it`)
	}
}

// A site is a namespace of one test's own, in which Paddock has only its Role.
type site struct {
	*testing.T
	options   Options
	namespace string

	mu      sync.Mutex
	notices []string
}

func newSite(t *testing.T) *site {
	inLab(t)
	s := &site{T: t, namespace: "test-" + state.NewID()}
	s.options.Kubeconfig, s.options.RuntimeClass = filepath.Join(t.TempDir(), "kubeconfig"), "runc"
	config, err := exec.Command("../../lab/kubernetes/namespace", s.namespace).Output()
	must(t, errors.Join(err, os.WriteFile(s.options.Kubeconfig, config, 0o600)))
	return s
}

func parallelSite(t *testing.T) *site {
	inLab(t)
	t.Parallel()
	return newSite(t)
}

// kubectl acts as the cluster's administrator.
func (s *site) kubectl(input string, args ...string) string {
	s.Helper()
	var complaint strings.Builder
	cmd := exec.Command("kubectl", append([]string{"--kubeconfig", os.Getenv("PADDOCK_LAB_ADMIN"), "--namespace", s.namespace}, args...)...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &complaint
	out, err := cmd.Output()
	if err != nil {
		s.Fatalf("kubectl %s: %v: %s", args, err, &complaint)
	}
	return strings.TrimSpace(string(out))
}

func (s *site) apply(manifest string) {
	s.Helper()
	s.kubectl("# YAML\n"+strings.ReplaceAll(manifest, "\t", ""), "apply", "--server-side", "-f", "-")
}

// grant adds to Paddock's Role, as an operator must for the objects in templates.
func (s *site) grant(resources string) {
	s.kubectl("", "create", "role", "more", "--verb=create,get,delete", "--resource="+resources)
	s.kubectl("", "create", "rolebinding", "more", "--role=more", "--serviceaccount="+s.namespace+":paddock")
}

// owned lists what has a label, or with "" all that any run owns.
func (s *site) owned(label string) string {
	if label == "" {
		label = runLabel
	}
	return s.kubectl("", "get", "pods,networkpolicies,jobs,persistentvolumeclaims,secrets,configmaps,serviceaccounts,services,deployments", "-o", "name", "-l", label)
}

func (s *site) unseal(t *testing.T, sandbox string) {
	(&site{T: t, namespace: s.namespace}).apply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: open-` + sandbox + `},
		spec: {podSelector: {matchLabels: {` + sandboxLabel + `: "` + sandbox + `"}}, policyTypes: [Egress], egress: [{}]}}`)
}

// run begins a run that must leave nothing.
func (s *site) run(changes ...func(*settings)) *paddock.Run {
	k := New(s.options).(*kubernetes)
	read, err := k.settings()
	must(s.T, err)
	for _, change := range changes {
		change(read)
	}
	run, err := paddock.NewRun(paddock.Options{Backends: []backend.Backend{k}, StateDir: s.TempDir()})
	must(s.T, err)
	s.Cleanup(func() {
		must(s.T, run.Close())
		want(s.T, "left in the cluster", s.owned(runLabel+"="+run.ID()), "")
	})
	return run
}

// write writes files, given as names and contents in turn, and returns their folder. IMAGE stands for the lab's.
func write(t *testing.T, files ...string) string {
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		name := filepath.Join(dir, files[i])
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		must(t, os.WriteFile(name, []byte(strings.NewReplacer("\t", "", "IMAGE", labImage).Replace(files[i+1])), 0o644))
	}
	return dir
}

// composed loads a compose file in which *box is an idle service.
func composed(t *testing.T, text string, files ...string) *spec.Spec {
	t.Helper()
	dir := write(t, append(files, "compose.yaml", "x-box: &box {image: IMAGE, command: sleep infinity}\n"+text)...)
	s, err := compose.Load(t.Context(), compose.Source{Path: "compose.yaml", Dir: dir})
	must(t, err)
	return s
}

func valued(t *testing.T, text string) *spec.Spec {
	t.Helper()
	s, err := values.Load(write(t, "values.yaml", text), "values.yaml")
	must(t, err)
	return s
}

func (s *site) try(run *paddock.Run, from *spec.Spec) (*paddock.Sandbox, error) {
	return run.Open(s.Context(), from, paddock.OpenOptions{Notify: func(n backend.Notice) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.notices = append(s.notices, n.Text)
	}})
}

func (s *site) open(run *paddock.Run, from *spec.Spec) *paddock.Sandbox {
	s.Helper()
	sandbox, err := s.try(run, from)
	must(s.T, err)
	return sandbox
}

// opening starts a sandbox in the background.
func (s *site) opening(run *paddock.Run, from *spec.Spec) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := s.try(run, from)
		done <- err
	}()
	return done
}

func (s *site) hears(text string) {
	s.Helper()
	eventually(s.T, "the notice "+text, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return strings.Contains(strings.Join(s.notices, "\n"), text)
	})
}

func bash(script string) paddock.Command {
	return paddock.Command{Args: []string{"bash", "-c", script}}
}

func (s *site) sh(b *paddock.Box, script string) string {
	s.Helper()
	result, err := b.Exec(s.Context(), bash(script))
	must(s.T, err)
	return strings.TrimSpace(result.Stdout.Text() + result.Stderr.Text())
}

func (s *site) reaches(b *paddock.Box, host string, port int) bool {
	s.Helper()
	return s.sh(b, fmt.Sprintf("timeout 4 bash -c ': </dev/tcp/%s/%d' 2>/dev/null && echo yes", host, port)) == "yes"
}

// order has the lab's node do something, and waits until it has.
func order(t *testing.T, what string) {
	folder := filepath.Dir(os.Getenv("PADDOCK_LAB_ADMIN"))
	must(t, os.WriteFile(filepath.Join(folder, "orders"), []byte(what+"\n"), 0))
	_, err := os.ReadFile(filepath.Join(folder, "done"))
	must(t, err)
}

// nodeFirewall runs iptables in the network namespace of the lab's node.
func nodeFirewall(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.Command("nsenter", append([]string{"--net=" + os.Getenv("PADDOCK_LAB_NODE"), "iptables"}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("iptables %s: %v: %s", args, err, out)
	}
	return string(out)
}

// nodeRule puts a rule first in its chain on the lab's node, until the test ends.
func nodeRule(t *testing.T, rule string) {
	t.Helper()
	nodeFirewall(t, strings.Fields("-I "+rule)...)
	t.Cleanup(func() { nodeFirewall(t, strings.Fields("-D "+rule)...) })
}

func TestConformance(t *testing.T) {
	t.Setenv("PADDOCK_WAIVE_SHARED_LOCKS", "1") // the suite's shared volumes take no locks
	for _, class := range []string{"runc", "gvisor"} {
		t.Run(class, func(t *testing.T) {
			s := newSite(t)
			s.options.RuntimeClass = class
			conformance.Run(t, conformance.Config{
				Backend: New(s.options), Image: labImage, BareImage: "localhost/pause:lab", BareCommand: []string{"/busybox", "true"},
				StreamsOnly: true, Unseal: s.unseal,
			})
			want(t, "left in the cluster", s.owned(""), "")
		})
	}
}
