package report

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"

	"paddock/internal/audit"
	"paddock/internal/profile"
)

// How many set-ups the page draws, and how many set-ups and open sandboxes count towards its verdict.
const (
	maxDrawn   = 10
	maxTracked = 100_000
)

// A key tells set-ups apart. Probes on one backend, or under a tighter profile or policy, say nothing of another.
type key [sha256.Size]byte

func keyOf(o *audit.Open) key {
	text := fmt.Appendf(nil, "%q %q %q", o.Spec, o.Backend, o.Profile)
	for _, b := range o.Boxes {
		text = fmt.Appendf(text, " %q %q", b.Allow, b.Setup)
	}
	return sha256.Sum256(text)
}

// A setup is a spec as it was run, by any number of sandboxes.
type setup struct {
	sandboxes int64
	// required is the most that any sandbox asked for, and verified the least that any showed.
	required, configured, verified profile.Profile
	// illegible says that a profile could not be read.
	illegible bool
	// outcome is the worst of the verifications, and empty without one.
	outcome       audit.Outcome
	verifications int64
	// open is set only if the set-up is drawn. Then evidence is the verification with that outcome, from the run witness.
	open     *audit.Open
	evidence *audit.Verification
	witness  string
}

type setups struct {
	byKey map[key]*setup
	// ours are those of the report's own sandboxes, in the order of their first.
	ours []*setup
	kept int // how many hold evidence
	// lost counts the records that could not be tied to a set-up.
	lost int64
	// failures are the failed probes of ours, drawn or not.
	failures tally
}

// follow takes a record of a log whose open sandboxes are in open. A sandbox
// that is not ours only lends its verification.
func (all *setups) follow(r *audit.Record, open map[string]*setup, ours bool, run string) {
	id := name(r.Sandbox)
	switch r.Kind {
	case audit.KindOpen:
		k := keyOf(r.Open)
		if all.byKey[k] == nil && len(all.byKey) < maxTracked {
			all.byKey[k] = new(setup)
		}
		u := all.byKey[k]
		if u != nil && ours {
			all.adopt(u, r.Open)
		}
		if u != nil && len(open) < maxTracked {
			open[id] = u
		} else if ours {
			all.lost++
		}
	case audit.KindVerify:
		u := open[id]
		if u == nil {
			if ours {
				all.lost++
			}
			return
		}
		all.verify(u, r.Verify, run)
		for _, p := range r.Verify.Probes {
			if p.Outcome == audit.Failed && u.sandboxes > 0 {
				all.failures.add(1, name(p.Name), name(p.Box), text(p.Detail))
			}
		}
	case audit.KindClose:
		delete(open, id)
	}
}

func (all *setups) adopt(u *setup, o *audit.Open) {
	if u.sandboxes++; u.sandboxes == 1 {
		if all.ours = append(all.ours, u); len(all.ours) <= maxDrawn {
			u.open = o
		}
	}
	required, errRequired := profile.Parse(o.Required)
	configured, errConfigured := profile.Parse(o.Profile)
	u.required, u.configured = u.required.Max(required), configured
	u.illegible = u.illegible || errRequired != nil || errConfigured != nil || o.Spec == ""
}

func (all *setups) verify(u *setup, v *audit.Verification, run string) {
	shown, err := profile.Parse(v.Verified)
	outcome, lower := outcomeOf(v), !shown.Meets(u.verified)
	if u.verifications++; u.verifications > 1 {
		shown = profile.Profile{T: min(shown.T, u.verified.T), H: min(shown.H, u.verified.H), N: min(shown.N, u.verified.N)}
	}
	u.verified, u.illegible = shown, u.illegible || err != nil
	if u.outcome != "" && gravity(outcome) <= gravity(u.outcome) && (outcome != u.outcome || !lower) {
		return
	}
	// A witness may come before the sandbox that it speaks for, so a few are kept in case.
	if u.outcome = outcome; u.evidence != nil || u.open != nil || u.sandboxes == 0 && all.kept < maxDrawn {
		if u.evidence == nil {
			all.kept++
		}
		u.evidence, u.witness = v, run
	}
}

// outcomeOf is no better than the worst probe, and takes no probe at all for no proof.
func outcomeOf(v *audit.Verification) audit.Outcome {
	has := func(o audit.Outcome) bool {
		return slices.ContainsFunc(v.Probes, func(p audit.Probe) bool { return p.Outcome == o })
	}
	switch {
	case v.Outcome == audit.Failed || has(audit.Failed):
		return audit.Failed
	case v.Outcome != audit.Passed || has(audit.Inconclusive) || !has(audit.Passed):
		return audit.Inconclusive
	}
	return audit.Passed
}

func gravity(o audit.Outcome) int {
	return cmp.Or(map[audit.Outcome]int{audit.Failed: 4, audit.Passed: 2, audit.Skipped: 1}[o], 3)
}

// Borrow adds another run's verifications of the same set-ups. Its log must be
// intact. After an error the Summary is of no use.
func (s *Summary) Borrow(log io.Reader) error {
	var run string
	var found int64
	open := map[string]*setup{}
	chain, err := audit.Read(log, func(r *audit.Record) error {
		if r.Kind == audit.KindBegin {
			run = r.Begin.Run
		} else if u := open[name(r.Sandbox)]; r.Kind == audit.KindVerify && u != nil && u.sandboxes > 0 {
			found++
		}
		s.setups.follow(r, open, false, run)
		return nil
	})
	switch {
	case err != nil:
		return err
	case run == s.begin.Run:
		return errors.New("it is the log of the same run; name another, or none")
	case !chain.Ended:
		return errors.New("its run has not ended, so a failed verification may be missing; wait for it, or verify again")
	case found == 0:
		return errors.New(`it has no verification with this run's spec digest, backend, profile and allowlists; run "paddock verify" on the same file, with the same settings`)
	}
	s.borrowed.add(found, name(run), fmt.Sprint(chain.Records, ":", chain.Head))
	return nil
}
