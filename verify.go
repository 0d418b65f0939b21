package paddock

import (
	"context"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/audit/recorder"
	"paddock/internal/isolation/verifier"
	"paddock/internal/run/plan"
	"paddock/spec"
)

// A Verification is what probes showed from inside a sandbox. See docs/verify.md.
type Verification = audit.Verification

// A Probe is one of a Verification's tests, in one box.
type Probe = audit.Probe

// An Outcome is the verdict on a Probe or a Verification.
type Outcome = audit.Outcome

// The outcomes. Only a Probe is skipped, when the profile does not claim what it tests.
const (
	Passed       = audit.Passed
	Failed       = audit.Failed
	Inconclusive = audit.Inconclusive
	Skipped      = audit.Skipped
)

// Verify starts s and tests from inside that its profile holds. It also starts a
// second copy and a control, and removes them all. It aims only at canaries of its
// own, and at options.Targets. An error means that there is no verdict.
func (r *Run) Verify(ctx context.Context, s *spec.Spec, options OpenOptions) (*Verification, error) {
	ctx, done, err := r.life.Begin(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	targets, err := verifier.ParseTargets(options.Targets)
	if err != nil {
		return nil, err
	}
	notify := r.notices.For(options.Notify)
	p, err := r.plan(ctx, s, options, notify)
	if err != nil {
		r.recorder.Refused(recorder.DescribeStart(s, options.Labels), err)
		return nil, err
	}
	return r.verifier.Verify(ctx, p, targets, notify)
}

// verifyIfRequired holds a plan to a verification, if the caller, the operator or a policy asks for one.
func (r *Run) verifyIfRequired(ctx context.Context, p *plan.Plan, options OpenOptions, notify backend.Notify) error {
	wanted, err := options.wantsVerification()
	if err != nil {
		return err
	}
	if !wanted && !p.MustVerify {
		return nil
	}
	targets, err := verifier.ParseTargets(options.Targets)
	if err != nil {
		return err
	}
	return r.verifier.Require(ctx, p, targets, notify)
}
