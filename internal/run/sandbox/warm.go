package sandbox

import (
	"context"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/audit/recorder"
	"paddock/internal/run/plan"
	"paddock/internal/run/warm"
)

// TakeWarm hands over a sandbox of this plan that was started ahead of need, and has never been used.
// If there is none, it returns nil and no error. Either way it takes note of the demand.
func (m *Manager) TakeWarm(ctx context.Context, p *plan.Plan, labels map[string]string) (*Sandbox, error) {
	if m.options.Warm == 0 {
		return nil, nil
	}
	key := p.WarmKey()
	if key == "" {
		return nil, nil
	}
	s, ok := m.warm.Take(ctx, key, warm.Maker[*Sandbox]{
		Admit:   func() func(context.Context) (*Sandbox, error) { return m.admitWarm(p) },
		Healthy: func(s *Sandbox) bool { return s.boxes.Intact() },
		Discard: func(s *Sandbox) { _ = s.Close() }, // the end of the run sweeps up after a failure
	})
	if !ok {
		return nil, nil
	}
	return s.handOver(labels, nil)
}

// FillWarm starts a spare, if one is wanted and there is room.
func (m *Manager) FillWarm() { m.warm.Fill() }

// Warm counts the spares, started or not.
func (m *Manager) Warm() int { return m.warm.Len() }

// StopWarming removes the spares, and starts no more of them.
func (m *Manager) StopWarming() { m.warm.Close() }

// admitWarm reserves memory for a spare and returns the function that starts it, or nil if there is no room just now.
func (m *Manager) admitWarm(p *plan.Plan) func(context.Context) (*Sandbox, error) {
	if !m.gate.HasSpareCapacity() {
		return nil
	}
	releaseMemory := m.gate.TryReserve(p.Prepared.Memory())
	if releaseMemory == nil {
		return nil
	}
	return func(ctx context.Context) (*Sandbox, error) { return m.startWarm(ctx, p, releaseMemory) }
}

func (m *Manager) startWarm(ctx context.Context, p *plan.Plan, releaseMemory func()) (*Sandbox, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := newSandbox(m, p, releaseMemory, true)
	start := recorder.DescribeStart(p.Spec(), nil)
	start.Warm = true
	if err := s.Record(audit.Record{Kind: audit.KindStart, Start: start}); err != nil {
		releaseMemory()
		return nil, err
	}
	err := s.create(ctx, func(n backend.Notice) {
		if n.Kind == backend.Waiting {
			cancel() // a spare that has to wait would be in a request's way
		}
	})
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}
