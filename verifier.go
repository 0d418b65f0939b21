package paddock

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/backendkit/verifiable"
	"paddock/internal/isolation/verify"
	"paddock/internal/util/parallel"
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
	// breach is set if the backend refused to start the neighbour.
	breach atomic.Pointer[verifiable.BreachError]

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
		if left := parallel.Try(atOnce, v.removes, func(remove func() error) error { return remove() }); left != nil {
			result, err = nil, errors.Join(err, classify(context.WithoutCancel(ctx), left))
		}
	}()
	subject, err := v.open(ctx, p, "subject", v.notify)
	if breach, ok := errors.AsType[*verifiable.BreachError](err); ok {
		result = verify.Refused(s, breach)
		return result, v.run.record(audit.Record{Kind: audit.KindVerify, Verify: result})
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

	if breach := v.breach.Load(); breach != nil {
		result = verify.Refused(s, breach) // on another node, perhaps
	} else {
		result = verify.Run(ctx, s)
	}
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

func describe(ctx context.Context, s *Sandbox) (verifiable.Description, error) {
	if held, ok := s.held.(verifiable.Sandbox); ok {
		return held.Describe(ctx)
	}
	return verifiable.Description{}, nil
}

// boxes gives the probes their way into a sandbox's boxes.
func (v *verifier) boxes(s *Sandbox, description verifiable.Description, subject bool) (all []*verify.Box) {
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
				return note(ctx, b.probe(ctx, Command{Args: args, User: user, Stdout: output, Trusted: true}))
			},
			Try: func(ctx context.Context, program string, trusted bool) error {
				_, err := b.Exec(ctx, Command{Args: []string{program}, Dir: "/", Trusted: trusted})
				return note(ctx, err)
			},
		})
	}
	return all
}

// probe runs one of the guest's probes. They end by themselves or with their input,
// so they are given a moment for that before the box's processes are searched for them.
func (b *Box) probe(ctx context.Context, c Command) error {
	if b.config.Windows {
		return errors.New("there are no probes for Windows")
	} else if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	const moment = 30 * time.Second
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	input, end := io.Pipe()
	defer end.Close()
	defer context.AfterFunc(ctx, func() {
		end.Close()
		select {
		case <-time.After(moment):
			cancel()
		case <-patient.Done():
		}
	})()
	c.Stdin = input
	return b.helper(patient, b.name, c)
}
