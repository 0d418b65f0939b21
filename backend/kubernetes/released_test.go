package kubernetes

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"paddock/internal/testing/released"
	"paddock/internal/testing/tier"
)

func TestADeadRunOfTheReleaseIsCleanedUp(t *testing.T) {
	tier.Declare(t, tier.Quick)
	var mu sync.Mutex
	var deletions []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if r.Method == http.MethodDelete {
			deletions = append(deletions, r.URL.Path+" "+r.URL.Query().Get("labelSelector"))
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"items": []}`)
	}))
	defer server.Close()
	kubeconfig := filepath.Join(writeFiles(t, "config", strings.Replace(fakeKubeconfig, "http://localhost", server.URL, 1)), "config")

	// This process has no kubeconfig, so only the record can lead to the cluster.
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "absent"))
	const record = `{"Kubeconfigs":[%q],"Context":"fake","Namespace":"old","Server":%q,"Lease":900000000000}`
	released.CleanUpDeadRun(t, New(Options{}), map[string]string{
		"0123456789abcdef.json": fmt.Sprintf(record, kubeconfig, server.URL),
		"fedcba9876543210":      fmt.Sprintf(record, kubeconfig, "https://cluster.test"), // the run died before it renamed this
	})
	mu.Lock()
	defer mu.Unlock()
	selector := runLabel + "=" + released.RunID
	want(t, "deletions", strings.Join(deletions, ", "),
		"/api/v1/namespaces/old/pods "+selector+", /apis/batch/v1/namespaces/old/jobs "+selector)
}
