// Package verifytest checks verifications, for the tests of every backend.
package verifytest

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"paddock"
	"paddock/internal/audit"
	"paddock/spec"
)

// A Result is a verification with methods that fail the test if it is not as expected.
type Result struct {
	*paddock.Verification
	t *testing.T
}

// Run verifies a spec, which must give a verdict and leave no sandbox.
func Run(t *testing.T, run *paddock.Run, s *spec.Spec, targets ...string) Result {
	t.Helper()
	v, err := run.Verify(t.Context(), s, paddock.OpenOptions{Targets: targets})
	if err != nil {
		t.Fatal(err)
	}
	if left := run.Sandboxes(); len(left) > 0 {
		t.Errorf("%d sandboxes are left", len(left))
	}
	var all strings.Builder
	for _, p := range v.Probes {
		fmt.Fprintf(&all, "\n%s %s %s: %s [%s]", p.Box, p.Name, p.Outcome, p.Detail, p.Control)
		if p.Outcome == audit.Passed && (p.Control == "" || strings.HasPrefix(p.Control, "none")) {
			t.Errorf("%s passed without a control", p.Name)
		}
	}
	t.Log(v.Outcome, v.Verified, v.Versions, all.String())
	return Result{v, t}
}

// Is checks the outcome and the verified profile, in which "?" stands for any level.
func (r Result) Is(outcome audit.Outcome, verified string) Result {
	r.t.Helper()
	if matches, _ := path.Match(verified, r.Verified); r.Outcome != outcome || !matches {
		unsound := slices.DeleteFunc(slices.Clone(r.Probes), func(p audit.Probe) bool {
			return p.Outcome == audit.Passed || p.Outcome == audit.Skipped
		})
		r.t.Errorf("got %s with %s, want %s with %s; these probes did not pass: %+v", r.Outcome, r.Verified, outcome, verified, unsound)
	}
	return r
}

// Has checks that a probe had this outcome in some box, and said these words.
func (r Result) Has(probe string, outcome audit.Outcome, words string) Result {
	r.t.Helper()
	if !slices.ContainsFunc(r.Probes, func(p audit.Probe) bool {
		return p.Name == probe && p.Outcome == outcome && strings.Contains(p.Detail+"\n"+p.Control, words)
	}) {
		r.t.Errorf("no probe %s is %s with %q", probe, outcome, words)
	}
	return r
}

// Passes checks that the verification passed, and that these probes passed and were not skipped.
func (r Result) Passes(verified string, probes ...string) Result {
	r.t.Helper()
	for _, probe := range probes {
		r.Has(probe, audit.Passed, "")
	}
	return r.Is(audit.Passed, verified)
}

// Fails checks that the verification failed, and that a probe names the cause.
func (r Result) Fails(probe, cause string) Result {
	r.t.Helper()
	if r.Outcome != audit.Failed {
		r.t.Errorf("the outcome is %s, want failed", r.Outcome)
	}
	return r.Has(probe, audit.Failed, cause)
}

// Everywhere lists the probes that pass in any sound, closed container.
var Everywhere = []string{
	"dns", "outside", "host", "neighbour", "kernel", "engine-sockets", "cluster-tokens", "capabilities", "devices", "mounts",
}
