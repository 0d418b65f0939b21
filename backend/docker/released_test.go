package docker

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"

	"paddock/internal/testing/released"
	"paddock/internal/testing/tier"
)

func TestADeadRunOfTheReleaseIsCleanedUp(t *testing.T) {
	tier.Declare(t, tier.Quick)
	replies := map[string]string{
		"GET /containers/json": `[{"Id": "box"}]`,
		"GET /networks":        `[{"Id": "net"}]`,
		"GET /volumes":         `{"Volumes": [{"Name": "vol"}]}`,
		"GET /networks/late":   `{}`,
	}
	apiVersion := regexp.MustCompile(`^/v[0-9.]+`)
	var mu sync.Mutex
	var calls []string
	recorded := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/_ping" {
			return
		}
		call := r.Method + " " + apiVersion.ReplaceAllString(r.URL.Path, "")
		fmt.Fprint(w, replies[call])
		if strings.Contains(r.URL.Query().Get("filters"), `"paddock.run=`+released.RunID+`"`) {
			call += " of the run"
		}
		mu.Lock()
		defer mu.Unlock()
		calls = append(calls, call)
	}))
	defer recorded.Close()

	// This process's own engine does not exist, so only the record can lead to the other.
	released.CleanUpDeadRun(t, New(Options{Host: "unix://" + t.TempDir() + "/absent"}), map[string]string{
		"engine.json":          `{"host":"tcp://` + recorded.Listener.Addr().String() + `"}`,
		"pending-00000000000a": "network late",
		"pending-00000000000b": "", // the run died while it wrote this
	})
	mu.Lock()
	defer mu.Unlock()
	want(t, "calls", strings.Join(calls, ", "), "GET /networks/late, "+
		"GET /containers/json of the run, GET /networks of the run, GET /volumes of the run, "+
		"DELETE /containers/box, DELETE /networks/net, DELETE /volumes/vol")
}
