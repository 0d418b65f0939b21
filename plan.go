package paddock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/backendkit/optional"
	"paddock/internal/gateway/topology"
	"paddock/internal/image/pin"
	"paddock/internal/isolation/policy"
	"paddock/internal/isolation/profile"
	"paddock/internal/util/interrupt"
	"paddock/spec"
)

// A plan is a spec that is ready to start.
type plan struct {
	backend.Plan
	backend string
	traits  backend.Traits
	exits   *topology.Plan
	// profile is what the spec gives, which meets required.
	profile, required profile.Profile
	// opensHost says that a finding rates it H0.
	opensHost bool

	findings []spec.Finding
	policies []audit.Policy
	waivers  []audit.Waiver
	// mustVerify says that a policy asks for OpenOptions.Verify.
	mustVerify bool
}

func (r *Run) plan(ctx context.Context, s *spec.Spec, options OpenOptions, notify backend.Notify) (*plan, error) {
	policies, err := interrupt.Run(ctx, func() ([]*policy.Policy, error) { return policy.Load() })
	if err != nil {
		return nil, err
	}
	b, err := r.choose(ctx, r.options.settled(s, options.Backend))
	if err != nil {
		return nil, err
	}
	a, err := assess(ctx, s, b, setting{options.Profile, options.Learn || r.options.LearnFile != "", r.gateway.Private, policies})
	if err != nil {
		return nil, err
	}
	p, s := a.plan, a.exits.Spec
	// What is left to ask depends on this machine.
	for _, problem := range slices.Concat(a.absent, b.Check(ctx, s)) {
		if !slices.Contains(a.refusals, problem) {
			a.refusals = append(a.refusals, problem)
		}
	}
	if err := s.Origin.Refuse(a.refusals...); err != nil {
		return nil, err
	}
	warn := func(problems []spec.Problem) {
		for _, problem := range problems {
			notify(backend.Notice{Kind: backend.Warning, Text: s.Origin.Describe(problem)})
		}
	}
	warn(s.Origin.Notes)
	if p.Plan, err = b.Prepare(pin.With(ctx, &r.images), s, notify); err != nil {
		return nil, classify(ctx, err)
	}
	// A server may show a way out that the file did not.
	if p.Online() && !a.online && len(policies) > 0 {
		return nil, invalid("the %s backend gives this spec a way out that its file does not show, so the policy %s cannot be applied; state the network in the file", b.Name(), policies[0].File)
	} else if p.profile = p.rate(p.Online(), p.exits.Rules); !p.profile.Meets(p.required) {
		return nil, invalid("the %s backend gives this spec %s, and %s is required", b.Name(), p.profile, p.required)
	}
	notify(backend.Notice{Kind: backend.Info, Text: fmt.Sprintf("using the %s backend with profile %s", b.Name(), p.profile)})
	if p.required.T == 2 {
		notify(backend.Notice{Kind: backend.Info, Text: noTools})
	}
	warn(slices.Concat(a.exposures(), a.warnings))
	return p, nil
}

// classify makes a fault of any failure to start that is not the caller's doing.
func classify(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	_, bad := errors.AsType[*spec.Error](err)
	_, fault := errors.AsType[*FaultError](err)
	if err == nil || bad || fault {
		return err
	}
	return &FaultError{Err: err}
}

// settled names the backend that the caller, the operator or the spec itself leaves no choice of, if any.
func (o *Options) settled(s *spec.Spec, asked string) string {
	name := cmp.Or(asked, os.Getenv("PADDOCK_BACKEND"))
	for _, b := range o.Backends {
		if claimer, ok := b.(optional.Claimer); ok && name == "" && claimer.Claims(s) {
			name = b.Name()
		}
	}
	return name
}

func (r *Run) choose(ctx context.Context, name string) (backend.Backend, error) {
	if name != "" {
		if b := r.options.backend(name); b != nil {
			return b, classify(ctx, b.Available(ctx))
		}
		return nil, r.options.unknownBackend(name)
	}
	// The choice holds for the whole run: an engine that goes away must not
	// move the remaining samples to another backend.
	b, err := r.automatic.Get(ctx, "", func() (backend.Backend, error) { return r.options.firstAvailable(ctx) })
	return b, classify(ctx, err)
}

// firstAvailable returns the preferred one of the local backends that work here.
func (o *Options) firstAvailable(ctx context.Context) (backend.Backend, error) {
	reasons := []error{errors.New("no backend is available")}
	for _, b := range o.Backends {
		if b.Traits().Remote {
			continue
		}
		err := b.Available(ctx)
		if ctx.Err() != nil {
			return nil, ctx.Err() // a cancelled try says nothing about the backend
		} else if err == nil {
			return b, nil
		}
		reasons = append(reasons, fmt.Errorf("%s: %w", b.Name(), err))
	}
	return nil, errors.Join(reasons...)
}

// holdImages keeps a plan's images from being pruned before the run's next sandbox.
// It is called while a sandbox that is about to be removed still uses them.
func (r *Run) holdImages(p *plan) {
	holder, ok := p.Plan.(optional.ImageHolder)
	if ok && !r.options.OneShot && r.life.Err() == nil {
		holder.HoldImages(backend.Owner{Run: r.ID(), Dir: r.state.BackendDir(p.backend)})
	}
}

func (o *Options) unknownBackend(name string) error {
	var names []string
	for _, b := range o.Backends {
		names = append(names, b.Name())
	}
	return invalid("unknown backend %q; set --backend or PADDOCK_BACKEND to one of: %s", name, strings.Join(names, ", "))
}
