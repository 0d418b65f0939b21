package proxmox

import (
	"strings"
	"testing"

	"paddock/internal/audit"
	"paddock/internal/testing/tier"
	"paddock/internal/testing/verifytest"
	"paddock/spec"
)

func TestVerifyPasses(t *testing.T) {
	tier.Declare(t, tier.Full)
	withAllowlist := oneVM(openNetwork)
	withAllowlist.Allow = []string{"allowed.test"}
	for level, from := range map[string]*spec.Spec{"N2": oneVM(), "N1": withAllowlist} {
		t.Run(level, func(t *testing.T) {
			f := newStandInFixture(t, Options{})
			v := verifytest.Run(t, f.run, from)
			v.Passes("T0.H3."+level, "dns", "outside", "host", "neighbour", "kernel", "memory-limit", "cpu-limit")
			want(t, "the boundary", v.Boundaries["default"], "vm")
			want(t, "the server's version", strings.HasPrefix(v.Versions["proxmox"], "9."), true)
		})
	}
}

// The gate has the same breach in TestTheProbeCatchesAFirewallThatDoesNothing. This adds how a verification reports it.
func TestVerifyFailsAFirewallThatDoesNothing(t *testing.T) {
	tier.Declare(t, tier.Full)
	t.Parallel()
	f := newStandInFixture(t, Options{})
	f.discardFirewallRules()
	verifytest.Run(t, f.run, oneVM(openNetwork)).Is(audit.Failed, "T0.H0.N0").Fails("host", "does not enforce its firewall rules")
}
