package kubernetes

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"paddock/spec"
)

func TestCredentialsThatRotate(t *testing.T) {
	s := parallelSite(t)
	dir := t.TempDir()
	issue := func(secret string) {
		s.kubectl("", "create", "secret", "generic", secret)
		token := s.kubectl("", "create", "token", "paddock", "--bound-object-kind=Secret", "--bound-object-name="+secret)
		text, _ := json.Marshal(map[string]any{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": map[string]string{"token": token}})
		must(t, errors.Join(os.WriteFile(filepath.Join(dir, "new"), text, 0o600), os.Rename(filepath.Join(dir, "new"), filepath.Join(dir, "token"))))
	}
	config, err := os.ReadFile(s.options.Kubeconfig)
	must(t, err)
	head, _, _ := strings.Cut(string(config), "users:")
	must(t, os.WriteFile(s.options.Kubeconfig, []byte(head+
		"users: [{name: paddock, user: {exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: cat, args: ["+dir+"/token]}}}]"), 0o600))
	issue("first")
	var refusals atomic.Int64
	run := s.run(func(s *settings) {
		s.wrap = func(next http.RoundTripper) http.RoundTripper { return counter{next, &refusals} }
	})
	s.open(run, spec.ForImage(labImage))
	issue("second")
	s.kubectl("", "delete", "secret", "first")
	eventually(t, "the first token is refused", func() bool {
		sandbox := s.open(run, spec.ForImage(labImage))
		want(t, "output", s.sh(sandbox.Default(), "echo hello"), "hello")
		must(t, sandbox.Close())
		return refusals.Load() > 0
	})
}

// A counter counts the requests whose credentials were refused.
type counter struct {
	http.RoundTripper
	refusals *atomic.Int64
}

func (c counter) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := c.RoundTripper.RoundTrip(r)
	if err == nil && response.StatusCode == http.StatusUnauthorized || strings.Contains(fmt.Sprint(err), "Unauthorized") {
		c.refusals.Add(1)
	}
	return response, err
}

func TestAWrongContextOrNamespaceOrRole(t *testing.T) {
	s := parallelSite(t)
	from := spec.ForImage(labImage)
	from.Cluster.Context = "absent"
	_, err := s.try(s.run(), from)
	contains(t, err, `no context "absent"`)
	s.options.Namespace = "default"
	_, err = s.try(s.run(), spec.ForImage(labImage))
	contains(t, err, "networkpolicies", "grant the Role")
}

func TestInClusterCredentials(t *testing.T) {
	s := parallelSite(t)
	authority, err := os.ReadFile(filepath.Join(filepath.Dir(os.Getenv("PADDOCK_LAB_ADMIN")), "ca.crt"))
	must(t, err)
	account := write(t, "namespace", s.namespace, "token", s.kubectl("", "create", "token", "paddock"), "ca.crt", string(authority))
	// A mount namespace of its own has the files where a pod would.
	cmd := exec.Command("unshare", "--mount", "sh", "-ec", `mount -t tmpfs none /run; mkdir -p /run/secrets/kubernetes.io
		ln -s "$0" /run/secrets/kubernetes.io/serviceaccount; exec paddock run --image "$1" -- echo hello`, account, labImage)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+account+"/absent", "KUBERNETES_SERVICE_HOST=198.51.100.2", "KUBERNETES_SERVICE_PORT=6443", "PADDOCK_STATE_DIR="+t.TempDir())
	out, _ := cmd.CombinedOutput()
	contains(t, string(out), "hello\n")
	contains(t, s.kubectl("", "get", "networkpolicies"), "paddock-default-deny")
}
