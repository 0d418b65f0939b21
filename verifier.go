package paddock

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/exits"
	"paddock/internal/verify"
	"paddock/spec"
)

// A verifier holds the sandboxes of one verification.
type verifier struct {
	run     *Run
	plan    *plan
	options OpenOptions
	notify  backend.Notify
	targets []verify.Target

	// setBack says that a neighbour or control was lacking for a reason that may pass.
	setBack atomic.Bool

	mu      sync.Mutex
	fault   error // the first that a probe of the subject met
	removes []func() error
}

func (v *verifier) verify(ctx context.Context) (result *Verification, err error) {
	p := v.plan
	s := &verify.Subject{
		Backend: p.backend, Traits: p.traits, Required: p.required, Configured: p.profile, Spec: p.exits.Spec, Rules: p.exits.Rules, Targets: v.targets,
	}
	defer func() {
		if left := inParallel(v.removes, func(remove func() error) error { return remove() }); left != nil {
			result, err = nil, errors.Join(err, classify(context.WithoutCancel(ctx), left))
		}
	}()
	subject, err := v.open(ctx, p, "subject", v.notify)
	if breach, ok := errors.AsType[*backend.BreachError](err); ok {
		result = verify.Refused(s, breach.Probe, errors.Unwrap(err))
		return result, (&Sandbox{run: v.run, plan: p}).record(audit.Record{Kind: audit.KindVerify, Verify: result})
	} else if err != nil {
		return nil, err
	}
	description, err := describe(ctx, subject)
	if err != nil {
		return nil, classify(ctx, err)
	}
	s.Versions, s.Boxes = description.Versions, v.boxes(subject, description, true)
	s.Events = func(ctx context.Context) []backend.Event {
		info, _ := subject.Network(ctx, 0) // a lost gateway ends the sandbox, which is seen below
		return info.Events
	}
	var both sync.WaitGroup
	both.Go(func() { s.NoNeighbour = v.patiently(ctx, s, v.neighbour) })
	s.NoStage = v.patiently(ctx, s, func(ctx context.Context, s *verify.Subject, notify backend.Notify) error {
		return v.stage(ctx, s, subject, notify)
	})
	both.Wait()

	result = verify.Run(ctx, s)
	for _, err := range []error{context.Cause(ctx), context.Cause(subject.life), v.fault} {
		if err != nil {
			return nil, err
		}
	}
	if err := subject.record(audit.Record{Kind: audit.KindVerify, Verify: result}); err != nil {
		return nil, classify(ctx, err)
	}
	return result, nil
}

// open starts a sandbox that lasts until the verification ends.
func (v *verifier) open(ctx context.Context, p *plan, role string, notify backend.Notify) (*Sandbox, error) {
	// Not the caller's labels, which name a sample that this is not.
	sb, err := v.run.open(ctx, p, OpenOptions{Labels: map[string]string{"verify": role}}, notify)
	if err == nil {
		v.removeLater(sb.Close)
	}
	return sb, err
}

func (v *verifier) removeLater(remove func() error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.removes = append(v.removes, remove)
}

func describe(ctx context.Context, s *Sandbox) (backend.Description, error) {
	if witness, ok := s.held.(backend.Witness); ok {
		return witness.Describe(ctx)
	}
	return backend.Description{}, nil
}

// boxes gives the probes their way into a sandbox's boxes.
func (v *verifier) boxes(s *Sandbox, description backend.Description, subject bool) (all []*verify.Box) {
	// What a fault of ours kept a probe from seeing says nothing about the spec.
	note := func(ctx context.Context, err error) error {
		if _, fault := errors.AsType[*FaultError](err); fault && ctx.Err() == nil {
			v.mu.Lock()
			defer v.mu.Unlock()
			if v.setBack.Store(true); subject && v.fault == nil {
				v.fault = err
			}
		}
		return err
	}
	for _, b := range s.boxes {
		user := "0"
		if b.config.OneUser || s.info.Labels["verify"] == "control" {
			user = ""
		}
		all = append(all, &verify.Box{
			Box: s.plan.exits.Spec.Box(b.name), BoxDescription: description.Boxes[b.name], Finished: b.succeeded.Load,
			Post: func(ctx context.Context, output io.Writer, args ...string) error {
				if b.config.Windows {
					return errors.New("there are no probes for Windows")
				}
				return note(ctx, b.helper(ctx, b.name, Command{Args: args, User: user, Stdout: output, Trusted: true}))
			},
			Try: func(ctx context.Context, program string, trusted bool) error {
				_, err := b.Exec(ctx, Command{Args: []string{program}, Dir: "/", Trusted: trusted})
				return note(ctx, err)
			},
		})
	}
	return all
}

// roomTime is how long a neighbour or control may wait for room, which the subject itself may hold.
const roomTime = 5 * time.Minute

// patiently returns why start failed, or nothing.
func (v *verifier) patiently(ctx context.Context, s *verify.Subject, start func(context.Context, *verify.Subject, backend.Notify) error) string {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// A backend may report the wait to the subject's listener, so there is a bound on the whole too.
	defer time.AfterFunc(6*roomTime, func() { cancel(fmt.Errorf("it did not start in %s", 6*roomTime)) }).Stop()
	first := sync.OnceValue(time.Now)
	err := start(ctx, s, func(n backend.Notice) {
		if n.Kind == backend.Waiting && time.Since(first()) > roomTime {
			cancel(fmt.Errorf("there is no room for it beside the first (%s)", n.Text))
		} else if n.Kind == backend.Waiting || n.Kind == backend.Progress {
			v.notify(n)
		}
	})
	if err == nil {
		return ""
	} else if _, lasting := errors.AsType[*spec.Error](err); !lasting {
		v.setBack.Store(true)
	}
	return err.Error()
}

// unreserved is a plan that rides on the subject's reservation of memory. With
// one of its own it could wait for the subject, which waits for it.
type unreserved struct{ backend.Plan }

func (unreserved) Memory() int64 { return 0 }

// variant plans a spec of our own making, which no policy applies to.
func (v *verifier) variant(ctx context.Context, p plan, laid exits.Plan, notify backend.Notify) (*plan, error) {
	prepared, err := v.run.options.backend(p.backend).Prepare(ctx, laid.Spec, notify)
	p.Plan, p.exits = unreserved{prepared}, &laid
	return &p, err
}

func (v *verifier) neighbour(ctx context.Context, s *verify.Subject, notify backend.Notify) (err error) {
	p := new(*v.plan)
	p.Plan = unreserved{p.Plan}
	if laid := *p.exits; !p.traits.Remote && slices.ContainsFunc(laid.Spec.Networks, func(n spec.Network) bool { return n.Subnet.IsValid() }) {
		laid.Spec = elsewhere(laid.Spec)
		if p, err = v.variant(ctx, *p, laid, notify); err != nil {
			return err
		}
	}
	sb, err := v.open(ctx, p, "neighbour", notify)
	if err == nil {
		s.Neighbours = v.boxes(sb, backend.Description{}, false)
	}
	return err
}

// elsewhere returns the same boxes without their fixed addresses, which an engine
// gives to one sandbox at a time. They are idle, since their services may need those.
func elsewhere(from *spec.Spec) *spec.Spec {
	s := *from
	s.Networks, s.Boxes = slices.Clone(s.Networks), slices.Clone(s.Boxes)
	for i := range s.Networks {
		s.Networks[i].Subnet, s.Networks[i].Gateway = netip.Prefix{}, netip.Addr{}
	}
	for i := range s.Boxes {
		b := &s.Boxes[i]
		b.Idle, b.Health, b.Networks, b.DependsOn = true, &spec.Health{Disabled: true}, slices.Clone(b.Networks), slices.Clone(b.DependsOn)
		for j := range b.Networks {
			b.Networks[j].Address = netip.Addr{}
		}
		for j := range b.DependsOn {
			b.DependsOn[j].Condition = spec.Started
		}
	}
	return &s
}

func (v *verifier) stage(ctx context.Context, s *verify.Subject, subject *Sandbox, notify backend.Notify) error {
	witness, ok := subject.held.(backend.Witness)
	if !ok {
		return &spec.Error{Problems: []spec.Problem{{Message: "the " + s.Backend + " backend has no place outside a sandbox"}}}
	}
	stage, err := witness.Stage(ctx)
	if err != nil {
		return fmt.Errorf("the control did not start: %w", err)
	} else if stage.Close != nil {
		v.removeLater(func() error {
			ctx, cancel := detached(ctx)
			defer cancel()
			return stage.Close(ctx)
		})
	}
	s.Stage, s.ControlLimits = stage, stage.Limits
	if stage.Spec == nil {
		return nil
	}
	var sb *Sandbox
	p, err := v.variant(ctx, plan{backend: s.Backend, traits: s.Traits}, exits.Plan{Spec: stage.Spec}, notify)
	if err == nil {
		sb, err = v.open(ctx, p, "control", notify)
	}
	if err != nil {
		return fmt.Errorf("the control did not start: %w", err)
	}
	description, err := describe(ctx, sb)
	s.Stage.Posts, s.ControlLimits = map[string]backend.Post{}, description.Boxes[stage.Control].Limits
	maps.Copy(s.Stage.Posts, stage.Posts)
	for _, b := range v.boxes(sb, description, false) {
		s.Stage.Posts[b.Name] = b.Post
	}
	return err
}
