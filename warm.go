package paddock

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"slices"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/backendkit/optional"
	"paddock/internal/run/warm"
	"paddock/spec"
)

// warmKey is the same for plans whose sandboxes cannot be told apart, and empty
// if one must not start before it is asked for.
func (p *plan) warmKey() string {
	warmer, ok := p.Plan.(optional.Warmer)
	s := p.exits.Spec
	if !ok || !warmer.Warmable() || s.Cold || p.profile.H == 0 || slices.ContainsFunc(s.Boxes, usesTheHost) {
		return ""
	}
	rules := map[string][]string{"": p.exits.Setup.Strings()}
	for box, list := range p.exits.Rules {
		rules[box] = list.Strings()
	}
	var images []string
	for _, b := range s.Boxes {
		images = append(images, warmer.Digest(b.Name))
	}
	sum := sha256.New()
	if json.NewEncoder(sum).Encode([]any{p.backend, images, s, rules, p.required, p.policies, p.waivers}) != nil {
		return ""
	}
	return string(sum.Sum(nil))
}

// usesTheHost reports whether a box would take a device from others, or could
// read a file of the host's that is changed for each sample.
func usesTheHost(b spec.Box) bool {
	return len(b.Security.Devices)+len(b.Security.GPUs) > 0 || slices.ContainsFunc(b.Mounts, func(m spec.Mount) bool { return m.Kind == spec.MountBind })
}

// takeWarm returns a sandbox of this plan that has never been used, or nil.
func (r *Run) takeWarm(ctx context.Context, p *plan, options OpenOptions) *Sandbox {
	if r.options.Warm == 0 || options.Learn || r.options.LearnFile != "" {
		return nil
	}
	key := p.warmKey()
	if key == "" {
		return nil
	}
	sb, _ := r.warm.Take(ctx, key, warm.Maker[*Sandbox]{
		Admit:   func() func(context.Context) (*Sandbox, error) { return r.admitWarm(p) },
		Sound:   (*Sandbox).untouched,
		Discard: func(sb *Sandbox) { _ = sb.Close() }, // the end of the run sweeps up after a failure
	})
	return sb
}

func (r *Run) admitWarm(p *plan) func(context.Context) (*Sandbox, error) {
	if !r.gate.Spare() {
		return nil
	}
	unreserve := r.gate.TryReserve(p.Memory())
	if unreserve == nil {
		return nil
	}
	return func(ctx context.Context) (*Sandbox, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		sb := r.newSandbox(p, unreserve)
		sb.info.Warm = true
		start := describeStart(p.exits.Spec, OpenOptions{})
		start.Warm = true
		if err := sb.record(audit.Record{Kind: audit.KindStart, Start: start}); err != nil {
			unreserve()
			return nil, err
		}
		// One that has to wait would be in a request's way.
		err := sb.create(ctx, func(n backend.Notice) {
			if n.Kind == backend.Waiting {
				cancel()
			}
		})
		if err != nil {
			_ = sb.Close()
			return nil, err
		}
		return sb, nil
	}
}

// untouched reports whether every box that should still run does.
func (s *Sandbox) untouched() bool {
	return !slices.ContainsFunc(s.standing(), func(b *Box) bool { return b.life.Err() != nil })
}

// StopWarming removes the sandboxes that were started ahead of need, and starts no more of them.
func (r *Run) StopWarming() { r.warm.Close() }
