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
	"paddock/internal/allow"
	"paddock/internal/audit"
	"paddock/internal/exits"
	"paddock/internal/profile"
	"paddock/spec"
)

// A plan is a spec that is ready to start.
type plan struct {
	backend.Plan
	backend string
	traits  backend.Traits
	exits   *exits.Plan
	// profile is what the spec gives, which meets required.
	profile, required profile.Profile

	findings []spec.Finding
	policies []audit.Policy
	waivers  []audit.Waiver
	// mustVerify says that a policy asks for OpenOptions.Verify.
	mustVerify bool
}

func (r *Run) plan(ctx context.Context, s *spec.Spec, options OpenOptions, notify backend.Notify) (*plan, error) {
	name := cmp.Or(options.Backend, os.Getenv("PADDOCK_BACKEND"))
	for _, b := range r.options.Backends {
		if claimer, ok := b.(backend.Claimer); ok && name == "" && claimer.Claims(s) {
			name = b.Name()
		}
	}
	b, err := r.choose(ctx, name)
	if err != nil {
		return nil, err
	}
	traits := b.Traits()
	traits.Host = max(traits.Host, 1)
	s = s.On(traits.Cluster)
	if refused, ignored := s.OffMachines(); !traits.Machines {
		s.Origin.Refused, s.Origin.Notes = slices.Concat(s.Origin.Refused, refused), slices.Concat(s.Origin.Notes, ignored)
	}
	required, err := requiredProfile(s, options.Profile)
	if err != nil {
		return nil, err
	}
	private, err := allow.ParsePrivate(r.gateway.Private)
	if err != nil {
		return nil, invalid("%v", err)
	}
	learn := options.Learn || r.options.LearnFile != ""
	laid, problems := exits.Lay(s, exits.Options{Private: private, Level: required.N, Learn: learn})
	if err := s.Origin.Refuse(slices.Concat(s.Check(), toolingProblems(s), problems, shortfalls(s, required, b.Name(), traits.Host), b.Check(ctx, laid.Spec))...); err != nil {
		return nil, err
	}
	s = laid.Spec
	for _, note := range s.Origin.Notes {
		notify(backend.Notice{Kind: backend.Warning, Text: s.Origin.Describe(note)})
	}
	p := &plan{backend: b.Name(), traits: traits, exits: laid, required: required}
	if p.Plan, err = b.Prepare(ctx, s, notify); err != nil {
		return nil, classify(ctx, err)
	}
	if p.profile = p.rate(p.Online(), laid.Rules); !p.profile.Meets(required) {
		return nil, invalid("the %s backend gives this spec %s, and %s is required", b.Name(), p.profile, required)
	}
	notify(backend.Notice{Kind: backend.Info, Text: fmt.Sprintf("using the %s backend with profile %s", b.Name(), p.profile)})
	for _, exposure := range exposures(p, learn) {
		notify(backend.Notice{Kind: backend.Warning, Text: s.Origin.Describe(exposure)})
	}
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
	return &FaultError{err}
}

func (r *Run) choose(ctx context.Context, name string) (backend.Backend, error) {
	if name != "" {
		if b := r.options.backend(name); b != nil {
			return b, classify(ctx, b.Available(ctx))
		}
		var names []string
		for _, b := range r.options.Backends {
			names = append(names, b.Name())
		}
		return nil, invalid("unknown backend %q; set --backend or PADDOCK_BACKEND to one of: %s", name, strings.Join(names, ", "))
	}
	// The choice holds for the whole run: an engine that goes away must not
	// move the remaining samples to another backend.
	r.mu.Lock()
	defer r.mu.Unlock()
	reasons := []error{errors.New("no backend is available")}
	for _, b := range r.options.Backends {
		if r.automatic != nil {
			break
		} else if b.Traits().Remote {
			continue
		} else if err := b.Available(ctx); err != nil {
			reasons = append(reasons, fmt.Errorf("%s: %w", b.Name(), err))
		} else if ctx.Err() == nil {
			r.automatic = b
		}
	}
	if r.automatic == nil {
		return nil, classify(ctx, errors.Join(reasons...))
	}
	return r.automatic, nil
}
