package kubernetes

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"paddock/internal/testing/tier"
	"paddock/spec"
)

func TestCredentialsThatRotate(t *testing.T) {
	s := parallelTestbed(t, tier.Full)
	dir := t.TempDir()
	issue := func(secret string) {
		s.kubectl("", "create", "secret", "generic", secret)
		token := s.kubectl("", "create", "token", "paddock", "--bound-object-kind=Secret", "--bound-object-name="+secret)
		credential := `{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "` + token + `"}}`
		must(t, os.WriteFile(filepath.Join(dir, "new"), []byte(credential), 0o600))
		must(t, os.Rename(filepath.Join(dir, "new"), filepath.Join(dir, "token")))
	}
	config, err := os.ReadFile(s.options.Kubeconfig)
	must(t, err)
	head, _, _ := strings.Cut(string(config), "users:")
	program := "{apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: cat, args: [" + dir + "/token]}"
	must(t, os.WriteFile(s.options.Kubeconfig, []byte(head+"users: [{name: paddock, user: {exec: "+program+"}}]"), 0o600))
	issue("first")
	var refusals atomic.Int64
	run := s.newRun(observe(func(_ *http.Request, response *http.Response) {
		if response != nil && response.StatusCode == http.StatusUnauthorized {
			refusals.Add(1)
		}
	}))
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

func TestAWrongContextOrNamespaceOrRole(t *testing.T) {
	s := parallelTestbed(t, tier.Full)
	from := spec.ForImage(labImage)
	from.Cluster.Context = "absent"
	_, err := s.try(s.newRun(), from)
	contains(t, err, `no context "absent"`)
	s.options.Namespace = "default"
	_, err = s.try(s.newRun(), spec.ForImage(labImage))
	contains(t, err, "networkpolicies", "grant the Role")
}

func TestInClusterCredentials(t *testing.T) {
	s := parallelTestbed(t, tier.Full)
	authority, err := os.ReadFile(filepath.Join(filepath.Dir(os.Getenv("PADDOCK_LAB_ADMIN")), "ca.crt"))
	must(t, err)
	account := writeFiles(t, "namespace", s.namespace, "token", s.kubectl("", "create", "token", "paddock"), "ca.crt", string(authority))
	// A mount namespace of its own has the files where a pod would.
	cmd := exec.Command("unshare", "--mount", "sh", "-ec", `mount -t tmpfs none /run; mkdir -p /run/secrets/kubernetes.io
		ln -s "$0" /run/secrets/kubernetes.io/serviceaccount; exec paddock run --image "$1" -- echo hello`, account, labImage)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+account+"/absent", "PADDOCK_STATE_DIR="+t.TempDir(),
		"KUBERNETES_SERVICE_HOST="+nodeAddress, "KUBERNETES_SERVICE_PORT=6443")
	out, _ := cmd.CombinedOutput()
	contains(t, string(out), "hello\n")
	contains(t, s.kubectl("", "get", "networkpolicies"), defaultDenyName)
}
