package paddock

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/isolation/verify"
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
	ctx, done, err := r.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	v, err := r.newVerifier(options)
	if err != nil {
		return nil, err
	} else if v.plan, err = r.plan(ctx, s, options, v.notify); err != nil {
		r.recordRefusal(s, options, err)
		return nil, err
	}
	return v.verify(ctx)
}

func (r *Run) newVerifier(options OpenOptions) (*verifier, error) {
	targets, err := verify.ParseTargets(options.Targets)
	if err != nil {
		return nil, invalid("%v", err)
	}
	return &verifier{run: r, options: options, notify: r.notifier(options.Notify), targets: targets}, nil
}

// verifyOnce verifies a spec the first time that the run meets it, if that is asked for.
func (r *Run) verifyOnce(ctx context.Context, options OpenOptions, p *plan) error {
	text := os.Getenv("PADDOCK_VERIFY")
	asked, err := strconv.ParseBool(text)
	if err != nil && text != "" {
		return invalid("PADDOCK_VERIFY is %q; set it to true or false", text)
	} else if !asked && !options.Verify && !p.mustVerify {
		return nil
	}
	ctx, done, err := r.begin(ctx)
	if err != nil {
		return err
	}
	defer done()
	v, err := r.newVerifier(options)
	if err != nil {
		return err
	}
	v.plan = p
	key, err := v.key()
	if err != nil {
		return &FaultError{Err: err}
	}
	result, err := r.verdicts.Get(ctx, key, func() (*Verification, error) {
		v.notify(backend.Notice{Kind: backend.Info, Text: "verifying the sandbox before its first start"})
		result, err := v.verify(ctx)
		if err == nil && result.Outcome == audit.Inconclusive && v.setBack.Load() {
			return nil, unverified(result) // as an error it is not remembered
		} else if err == nil && result.Outcome == audit.Passed {
			v.notify(backend.Notice{Kind: backend.Info, Text: "verified the profile " + result.Verified})
		}
		return result, err
	})
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return err
	}
	return unverified(result)
}

// key is the same for the plans that one verification answers for.
func (v *verifier) key() (string, error) {
	p := v.plan
	s := *p.exits.Spec
	// These differ from sample to sample, and say nothing of what a box can do.
	s.Origin, s.Cluster.Annotations, s.Cluster.Labels = spec.Origin{}, nil, maps.Clone(s.Cluster.Labels)
	if delete(s.Cluster.Labels, "inspectSampleUUID"); len(s.Cluster.Labels) == 0 {
		s.Cluster.Labels = nil
	}
	text, err := json.Marshal([]any{s, p.backend, p.required, p.profile, fmt.Sprint(p.exits.Rules), append([]string{}, v.options.Targets...)})
	return fmt.Sprintf("%x", sha256.Sum256(text)), err
}

// unverified returns a fault, so that no sample is scored, unless v passed.
func unverified(v *Verification) error {
	if v.Outcome == audit.Passed {
		return nil
	}
	lines := []string{fmt.Sprintf(`the sandbox was not started, since its verification as %s ended as %s; "paddock verify" shows it in full`, v.Configured, v.Outcome)}
	for _, p := range v.Probes {
		if p.Outcome == audit.Inconclusive && v.Outcome == p.Outcome {
			p.Detail += " (control: " + p.Control + ")"
		}
		if p.Outcome == v.Outcome {
			lines = append(lines, strings.TrimSuffix(p.Name+" in "+p.Box, " in ")+": "+p.Detail)
		}
	}
	return &FaultError{Err: errors.New(strings.Join(lines, "\n"))}
}
