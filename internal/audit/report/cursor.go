package report

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"paddock/backend"
	"paddock/internal/audit"
)

// A cursor holds what is needed to understand the next record of a log.
type cursor struct {
	run string
	// open has the set-up of each sandbox that is not yet closed.
	open map[string]*setup
	// roles has the role of each open sandbox that a verification made. No model runs in those.
	roles map[string]string
}

// The roles of a verification's sandboxes, as their label "verify" gives them.
const (
	roleSubject   = "subject"
	roleNeighbour = "neighbour"
	roleControl   = "control"
)

func newCursor() *cursor { return &cursor{open: map[string]*setup{}, roles: map[string]string{}} }

// advance takes the next record, and returns the role of its sandbox, which is empty for the evaluation's own.
func (c *cursor) advance(r *audit.Record) string {
	id := name(r.Sandbox)
	var labels map[string]string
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
	role := labels["verify"]
	if slices.Contains([]string{roleSubject, roleNeighbour, roleControl}, role) && len(c.roles) < maxTracked {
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

// follow takes a log's next record, and returns the role of its sandbox. Ours says that the report
// is about that sandbox. Any other sandbox only lends its verification to its set-up.
func (all *setups) follow(c *cursor, r *audit.Record, ours bool) string {
	role := c.advance(r)
	judged := true
	switch {
	case role == roleNeighbour || role == roleControl:
		// A control is open on purpose. It is not judged, so it must run nothing but probes.
		judged = r.Kind != audit.KindExec || r.Exec.Origin != ""
	case r.Kind == audit.KindOpen:
		judged = all.followOpen(c, r, ours, role)
	case r.Kind == audit.KindVerify:
		judged = all.followVerify(c, r)
	}
	if !judged && ours {
		all.unjudged++
	}
	return role
}

// followOpen ties a sandbox to its set-up, and reports whether there was room to.
func (all *setups) followOpen(c *cursor, r *audit.Record, ours bool, role string) bool {
	k := keyOf(r.Open)
	if all.byKey[k] == nil && len(all.byKey) < maxTracked {
		all.byKey[k] = new(setup)
	}
	u := all.byKey[k]
	if u == nil {
		return false
	}
	if ours {
		all.adopt(u, r.Open, role != "")
	}
	if len(c.open) >= maxTracked {
		return false
	}
	c.open[name(r.Sandbox)] = u
	return true
}

// followVerify adds a verification to its set-up, and reports whether it counts towards the verdict.
// A failed one counts even if its set-up is unknown.
func (all *setups) followVerify(c *cursor, r *audit.Record) bool {
	u := c.open[name(r.Sandbox)]
	for _, p := range r.Verify.Probes {
		if p.Outcome == audit.Failed && (u == nil || u.adopted) {
			all.failures.add(1, name(p.Name), name(p.Box), text(p.Detail))
		}
	}
	switch {
	case u != nil:
		all.verify(u, r.Verify, c.run)
	case outcomeOf(r.Verify) == audit.Failed:
		all.strayFailures++
	default:
		return false
	}
	return true
}

// Borrow adds another run's verifications of the same set-ups. Its log must be
// intact. After an error the Summary is of no use.
func (s *Summary) Borrow(log io.Reader) error {
	c := newCursor()
	strayBefore := s.setups.strayFailures
	var found int64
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
	case found == 0 && s.setups.strayFailures == strayBefore:
		return errors.New("it has no verification with this run's spec digest, backend, profile and allowlists; " +
			`run "paddock verify" on the same file, with the same settings`)
	}
	s.borrowed.add(found, name(c.run), fmt.Sprint(chain.Records, ":", chain.Head))
	return nil
}
