package report

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"paddock/backend"
	"paddock/internal/audit"
)

// A cursor is what a log has said so far.
type cursor struct {
	run string
	// open has the set-up of each sandbox that is not yet closed.
	open map[string]*setup
	// roles has those that a verification made, where no model runs: "subject", "neighbour" or "control".
	roles map[string]string
}

func newCursor() *cursor { return &cursor{open: map[string]*setup{}, roles: map[string]string{}} }

// role returns that of r's sandbox, and is empty for the evaluation's own.
func (c *cursor) role(r *audit.Record) string {
	id, labels := name(r.Sandbox), map[string]string{}
	switch r.Kind {
	case audit.KindBegin:
		c.run = r.Begin.Run
	case audit.KindStart:
		labels = r.Start.Labels
	case audit.KindOpen:
		labels = r.Open.Labels
	case audit.KindClose:
		defer delete(c.roles, id)
		delete(c.open, id)
	}
	if role := labels["verify"]; slices.Contains([]string{"subject", "neighbour", "control"}, role) && len(c.roles) < maxTracked {
		c.roles[id] = role
	}
	return c.roles[id]
}

// restates reports whether r only gives a box the allowlist that it is configured with, as each start does.
func (c *cursor) restates(r *audit.Record) bool {
	if r.Kind != audit.KindNetwork || r.Network.Kind != backend.EventRules {
		return false
	}
	u := c.open[name(r.Sandbox)]
	return u == nil || slices.Contains(u.lists, listKey(r.Network.Box, r.Network.Rule))
}

// follow takes a log's next record, and returns the role of its sandbox. One that
// is not ours only lends its verification.
func (all *setups) follow(c *cursor, r *audit.Record, ours bool) string {
	id, role, lost := name(r.Sandbox), c.role(r), false
	switch {
	case role == "neighbour" || role == "control":
		// A control is open on purpose. It is not judged, so it must run nothing but probes.
		lost = r.Kind == audit.KindExec && r.Exec.Origin == ""
	case r.Kind == audit.KindOpen:
		k := keyOf(r.Open)
		if all.byKey[k] == nil && len(all.byKey) < maxTracked {
			all.byKey[k] = new(setup)
		}
		u := all.byKey[k]
		if u != nil && ours {
			all.adopt(u, r.Open, role != "")
		}
		if lost = u == nil || len(c.open) >= maxTracked; !lost {
			c.open[id] = u
		}
	case r.Kind == audit.KindVerify:
		u := c.open[id]
		if u != nil {
			all.verify(u, r.Verify, c.run)
		} else if lost = outcomeOf(r.Verify) != audit.Failed; !lost {
			all.stray++
		}
		for _, p := range r.Verify.Probes {
			if p.Outcome == audit.Failed && (u == nil || u.adopted) {
				all.failures.add(1, name(p.Name), name(p.Box), text(p.Detail))
			}
		}
	}
	if lost && ours {
		all.lost++
	}
	return role
}

// Borrow adds another run's verifications of the same set-ups. Its log must be
// intact. After an error the Summary is of no use.
func (s *Summary) Borrow(log io.Reader) error {
	c, found, stray := newCursor(), int64(0), s.setups.stray
	chain, err := audit.Read(log, func(r *audit.Record) error {
		if u := c.open[name(r.Sandbox)]; r.Kind == audit.KindVerify && u != nil && u.adopted {
			found++
		}
		s.setups.follow(c, r, false)
		return nil
	})
	switch {
	case err != nil:
		return err
	case c.run == s.begin.Run:
		return errors.New("it is the log of the same run; name another, or none")
	case !chain.Ended:
		return errors.New("its run has not ended, so a failed verification may be missing; wait for it, or verify again")
	case found == 0 && s.setups.stray == stray:
		return errors.New(`it has no verification with this run's spec digest, backend, profile and allowlists; run "paddock verify" on the same file, with the same settings`)
	}
	s.borrowed.add(found, name(c.run), fmt.Sprint(chain.Records, ":", chain.Head))
	return nil
}
