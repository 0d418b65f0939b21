package paddock

import (
	"errors"
	"fmt"
	"time"

	"paddock/internal/audit"
	"paddock/internal/gateway/allowlist"
	"paddock/internal/isolation/finding"
	"paddock/internal/isolation/policy"
	"paddock/internal/isolation/profile"
	"paddock/spec"
)

// takeTerms raises the required profile to the policies' minimums, and reports
// whether one has a ceiling, under which no network may be open.
func (a *assessor) takeTerms(s *spec.Spec) (gate bool) {
	for _, p := range a.inForce {
		t := p.For(s, a.backend, time.Now())
		a.terms, a.policies = append(a.terms, t), append(a.policies, audit.Policy{File: p.File, Digest: p.Digest})
		a.required, gate = a.required.Max(t.Required()), gate || t.Capped()
	}
	return gate
}

// holdToTerms applies the rest of each policy. own is the profile that would be
// required without them, and short says that the spec fails the one that is.
func (a *assessor) holdToTerms(own profile.Profile, short bool) {
	tightened := a.exits.Tightened && (!a.traits.Cluster || a.exits.Written != nil)
	if tightened && own.N > 0 {
		a.find(finding.Tightened, a.exits.Spec.Origin.Problem("x-paddock.profile", "the file by itself gives a way out, which is closed since N%d is required", own.N))
	}
	widest := a.profile
	widest.N = min(widest.N, a.exits.Widest())
	for _, t := range a.terms {
		a.holdToCeiling(t)
		for i := range a.findings {
			if f := &a.findings[i]; finding.Named(f.Rule).Feature {
				if err := t.Permit(f.Rule); err != nil {
					f.Severity, f.Message = spec.SeverityError, fmt.Sprintf("%s, and %v", f.Message, err)
					a.refusals = append(a.refusals, finding.Problem(*f))
				}
			}
		}
		if short && !own.Meets(t.Required()) {
			a.refuse(finding.Shortfall, spec.Problem{Message: t.Demand() + "; meet it, or ask the operator for a waiver"})
		}
		if tightened && (own.N < t.Required().N || own.N == 0 && t.Capped()) {
			a.warn(finding.Tightened, "the network is closed, since "+t.Demand())
		}
		a.mustVerify = t.MustVerify() || a.mustVerify
		for _, w := range t.Settle(widest) {
			a.waivers = append(a.waivers, w)
			a.warn(finding.Waiver, fmt.Sprintf("the policy %s waives %s until %s, approved by %s: %s", t.File, w.Waives, w.Expires, w.Approver, w.Reason))
		}
	}
	if terms := a.terms; len(terms) > 0 {
		a.exits.Limit = func(list allowlist.List) (err error) {
			for _, t := range terms {
				err = errors.Join(err, t.Later(list, time.Now()))
			}
			return err
		}
	}
}

func (a *assessor) holdToCeiling(t *policy.Terms) {
	refuse := func(at spec.Problem, what string, err error) {
		if err != nil {
			at.Message = fmt.Sprintf("%s %v; remove it, or ask the operator for a waiver", what, err)
			a.refuse(finding.Ceiling, at)
		}
	}
	for _, w := range a.exits.InForce() {
		refuse(w.At, fmt.Sprintf("%q is", w.Rule), t.Admit(w.Rule))
	}
	for _, at := range a.hostAccess() {
		refuse(at, "a box that can reach the host (H0) can get", t.AdmitAll())
	}
	if a.learning() {
		refuse(spec.Problem{}, "learning goes", t.AdmitAll())
	} else if a.online && !a.opensHost {
		refuse(spec.Problem{}, "a network that Paddock cannot close leads", t.AdmitAll())
	}
}

// warn records a finding that a start shows too.
func (a *assessor) warn(r finding.Rule, message string) {
	f := r.Of("", spec.Problem{})
	f.Message = message
	a.findings, a.warnings = append(a.findings, f), append(a.warnings, spec.Problem{Message: message})
}
