package proxmox

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"paddock/internal/audit"
	"paddock/internal/testing/verifytest"
	"paddock/spec"
)

func TestVerifyPasses(t *testing.T) {
	for level, from := range map[string]*spec.Spec{"N2": machineOn(), "N1": machineOn(openNetwork)} {
		t.Run(level, func(t *testing.T) {
			if level == "N1" {
				from.Allow = []string{"allowed.test"}
			}
			v := verifytest.Run(t, onStandIn(t, Options{}).run, from).
				Passes("T0.H3."+level, "dns", "outside", "host", "neighbour", "kernel", "memory-limit", "cpu-limit")
			want(t, "the boundary", v.Boundaries["default"], "vm")
			want(t, "the server's version", strings.HasPrefix(v.Versions["proxmox"], "9."), true)
		})
	}
}

func TestVerifyFailsAFirewallThatDoesNothing(t *testing.T) {
	t.Parallel()
	r := onStandIn(t, Options{})
	r.dropRules()
	verifytest.Run(t, r.run, machineOn(openNetwork)).Is(audit.Failed, "T0.H0.N0").Fails("host", "does not enforce its firewall rules")
}

// dropRules makes the server take firewall rules and keep none.
func (r *rig) dropRules() {
	r.settings.probeTime, r.settings.addressTime = time.Second, outage
	r.intercept(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if request.Method == http.MethodPost && strings.HasSuffix(request.URL.Path, "/firewall/rules") {
			return answer("null")
		}
		return next.RoundTrip(request)
	})
}
