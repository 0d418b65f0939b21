package paddock

import (
	"context"
	"errors"
	"maps"
	"os"
	"time"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/backendkit/optional"
	"paddock/internal/run/state"
	"paddock/spec"
)

// Open starts a sandbox and returns when its boxes are ready. It waits while
// the machine has no memory to spare. If it fails, nothing is left running.
func (r *Run) Open(ctx context.Context, s *spec.Spec, options OpenOptions) (sb *Sandbox, err error) {
	begun := time.Now()
	ctx, done, err := r.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer done()

	notify := r.notifier(options.Notify)
	plan, err := r.admit(ctx, s, options, notify)
	if err != nil {
		return nil, err
	}
	if sb = r.takeWarm(ctx, plan, options); sb != nil {
		sb, err = sb.handOver(options, nil)
	} else {
		sb, err = r.openDespitePrunes(ctx, s, plan, options, notify)
	}
	if err == nil {
		r.observeOpen(sb.Info(), time.Since(begun))
		r.warm.Fill()
	}
	return sb, err
}

// maxStarts bounds the starts for one request, when each loses something to a prune.
const maxStarts = 3

// openDespitePrunes is open, and starts over if a prune takes a part of the sandbox before that is in use.
func (r *Run) openDespitePrunes(ctx context.Context, s *spec.Spec, p *plan, options OpenOptions, notify backend.Notify) (*Sandbox, error) {
	for starts := 1; ; starts++ {
		sb, err := r.open(ctx, p, options, notify)
		detector, ok := p.Plan.(optional.PruneDetector)
		if err == nil || !ok || !detector.Pruned(err) || starts == maxStarts {
			return sb, err
		}
		// The plan is made again, since its images may have gone too.
		if p, err = r.admit(ctx, s, options, notify); err != nil {
			return nil, err
		}
	}
}

// open starts a copy of a plan. The caller is counted in r.opening.
func (r *Run) open(ctx context.Context, plan *plan, options OpenOptions, tell backend.Notify) (_ *Sandbox, err error) {
	// Whatever a request waits for, no sandbox that nobody has asked for may hold it.
	var last string
	notify := func(n backend.Notice) {
		if tell(n); n.Kind == backend.Waiting {
			r.warm.Yield()
			r.mu.Lock()
			defer r.mu.Unlock()
			if n.Text != last {
				last = n.Text
				r.logger.Info("waiting", "reason", n.Text, "labels", options.Labels)
			}
		}
	}
	unreserve := r.gate.TryReserve(plan.Memory())
	if unreserve == nil {
		r.warm.Yield()
		if unreserve, err = r.gate.Reserve(ctx, plan.Memory(), waitingFor(notify)); err != nil {
			return nil, err
		}
	}
	sb := r.newSandbox(plan, unreserve)
	if err := sb.record(audit.Record{Kind: audit.KindStart, Start: describeStart(plan.exits.Spec, options)}); err != nil {
		unreserve()
		r.recordRefusal(plan.exits.Spec, options, err)
		return nil, err
	}
	return sb.handOver(options, classify(ctx, sb.create(ctx, notify)))
}

func waitingFor(notify backend.Notify) func(reason string) {
	return func(reason string) { notify(backend.Notice{Kind: backend.Waiting, Text: reason}) }
}

func (r *Run) newSandbox(plan *plan, unreserve func()) *Sandbox {
	sb := &Sandbox{run: r, plan: plan, id: state.NewID(), traits: plan.traits, network: sandboxNetwork{plan: plan.exits}, unreserve: unreserve}
	sb.info = Info{ID: sb.id, Run: r.ID(), Backend: plan.backend, Profile: plan.profile.String(), Gated: len(plan.exits.Rules) > 0, Tools: plan.tools()}
	sb.trail.faults, sb.trail.meters, sb.network.journal.record = map[string]bool{}, map[string]optional.Meter{}, sb.recordEvent
	sb.guarded = r.guard.NewSandbox()
	sb.gaps = sb.newGapList()
	sb.life, sb.end = context.WithCancelCause(context.Background())
	return sb
}

// create returns when the boxes are ready. Close must follow, even after an error.
func (s *Sandbox) create(ctx context.Context, notify backend.Notify) error {
	owner := backend.Owner{Run: s.run.ID(), Dir: s.run.state.BackendDir(s.plan.backend)}
	if err := os.MkdirAll(owner.Dir, 0o700); err != nil {
		return err
	}
	held, err := s.plan.Create(ctx, owner, s.id, notify)
	if err != nil {
		return err
	}
	s.held = held
	return s.start(ctx, s.plan.exits.Spec, notify)
}

// handOver gives a sandbox to the one request that it will ever serve, or removes it if its start failed.
func (s *Sandbox) handOver(options OpenOptions, failure error) (*Sandbox, error) {
	if failure == nil {
		s.created = time.Now()
		failure = classify(context.Background(), s.update(func() {
			s.listed, s.info.Created, s.info.Labels = true, s.created.UTC(), maps.Clone(options.Labels)
		}))
	}
	if err := s.recordOpen(describeStart(s.plan.exits.Spec, options), failure); err != nil {
		if closeErr := s.Close(); closeErr != nil {
			return nil, errors.Join(err, closeErr)
		}
		return nil, err
	}
	s.run.mu.Lock()
	defer s.run.mu.Unlock()
	s.run.sandboxes[s.id] = s
	return s, nil
}
