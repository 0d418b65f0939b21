// Package verifier starts the sandboxes that a verification needs, and remembers a run's verdicts.
// Package verify has the probes that run in them.
//
// The subject is the sandbox under test. Its neighbour is a second copy, which it must not reach.
// The control has a way out, and shows that a probe would have noticed one.
package verifier

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/audit/recorder"
	"paddock/internal/isolation/verify"
	"paddock/internal/run/fault"
	"paddock/internal/run/plan"
	"paddock/internal/run/sandbox"
	"paddock/internal/util/once"
	"paddock/spec"
)

// A Verifier verifies the plans of one run. It is safe for concurrent use.
type Verifier struct {
	handles   plan.BackendRuns
	sandboxes *sandbox.Manager
	recorder  *recorder.Run
	verdicts  once.Map[*audit.Verification]
}

// New returns a verifier that starts its sandboxes with the run's manager.
func New(handles plan.BackendRuns, sandboxes *sandbox.Manager, r *recorder.Run) *Verifier {
	return &Verifier{handles: handles, sandboxes: sandboxes, recorder: r}
}

// Targets are further places that a verification should find closed.
type Targets struct {
	written []string
	parsed  []verify.Target
}

// ParseTargets checks the targets that a caller has named.
func ParseTargets(written []string) (Targets, error) {
	parsed, err := verify.ParseTargets(written)
	if err != nil {
		return Targets{}, fault.Invalidf("%v", err)
	}
	return Targets{written: written, parsed: parsed}, nil
}

// Verify tests from inside that a plan's profile holds, and removes all that it has started. An error means that there is no verdict.
func (v *Verifier) Verify(ctx context.Context, p *plan.Plan, targets Targets, notify backend.Notify) (*audit.Verification, error) {
	return v.newSession(p, targets, notify).run(ctx)
}

// Require returns an error unless the plan passes a verification. It verifies a spec only the first time that the run meets it.
func (v *Verifier) Require(ctx context.Context, p *plan.Plan, targets Targets, notify backend.Notify) error {
	key, err := verdictKey(p, targets)
	if err != nil {
		return &fault.Error{Err: err}
	}
	result, err := v.verdicts.Get(ctx, key, func() (*audit.Verification, error) {
		notify(backend.Notice{Kind: backend.Info, Text: "verifying the sandbox before its first start"})
		s := v.newSession(p, targets, notify)
		result, err := s.run(ctx)
		switch {
		case err != nil:
			return result, err
		case result.Outcome == audit.Inconclusive && s.worthRetrying.Load():
			return nil, unverified(result) // as an error it is not remembered
		case result.Outcome == audit.Passed:
			notify(backend.Notice{Kind: backend.Info, Text: "verified the profile " + result.Verified})
		}
		return result, nil
	})
	switch {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return err
	case result.Outcome != audit.Passed:
		return unverified(result)
	}
	return nil
}

// verdictKey is the same for the plans that one verification answers for.
func verdictKey(p *plan.Plan, targets Targets) (string, error) {
	// What is left out differs from sample to sample, and says nothing of what a box can do.
	s := *p.Spec()
	s.Origin = spec.Origin{}
	s.Cluster.Annotations = nil
	s.Cluster.Labels = maps.Clone(s.Cluster.Labels)
	delete(s.Cluster.Labels, "inspectSampleUUID")
	if len(s.Cluster.Labels) == 0 {
		s.Cluster.Labels = nil
	}
	written := append([]string{}, targets.written...) // nil and empty must encode alike
	text, err := json.Marshal([]any{s, p.Backend, p.Required, p.Profile, fmt.Sprint(p.Topology.Rules), written})
	return fmt.Sprintf("%x", sha256.Sum256(text)), err
}

// unverified explains a verification that did not pass. It is a fault, so that no sample is scored.
func unverified(v *audit.Verification) error {
	lines := []string{fmt.Sprintf(
		`the sandbox was not started, since its verification as %s ended as %s; "paddock verify" shows it in full`,
		v.Configured, v.Outcome)}
	for _, p := range v.Probes {
		if p.Outcome != v.Outcome {
			continue
		}
		line := p.Name
		if p.Box != "" {
			line += " in " + p.Box
		}
		line += ": " + p.Detail
		if p.Outcome == audit.Inconclusive {
			line += " (control: " + p.Control + ")"
		}
		lines = append(lines, line)
	}
	return &fault.Error{Err: errors.New(strings.Join(lines, "\n"))}
}
