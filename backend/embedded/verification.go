//go:build linux

package embedded

import (
	"cmp"
	"context"
	"slices"

	"paddock/internal/assets"
	"paddock/internal/backendkit/container"
	"paddock/internal/backendkit/verifiable"
	"paddock/spec"
)

var _ verifiable.Sandbox = (*sandbox)(nil)

// Describe implements verifiable.Sandbox.
func (s *sandbox) Describe(ctx context.Context) (verifiable.Description, error) {
	d := verifiable.Description{
		Versions: map[string]string{"runsc": assets.GVisorVersion()},
		Boxes:    map[string]verifiable.BoxDescription{},
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.boxes {
		limits, err := b.limitsInForce(ctx)
		if err != nil {
			return d, err
		}
		d.Boxes[b.spec.Name] = verifiable.BoxDescription{
			GVisor:     true,
			Limits:     limits,
			LimitsFrom: "gVisor and its control group",
			Private:    func(target, _ string) bool { return s.isPrivateMount(b, target) },
		}
	}
	return d, nil
}

// isPrivateMount reports whether what a box has mounted at target belongs to this sandbox alone. That
// is true of volumes, and of the host's directories in the image when the box has its own overlay on them.
func (s *sandbox) isPrivateMount(b *box, target string) bool {
	isVolume := func(m spec.Mount) bool { return m.Kind != spec.MountBind && container.MountedAt(m.Target, target) }
	return slices.ContainsFunc(s.allMounts(b.spec), isVolume) || slices.Contains(b.image.HostDirs, target) && !b.writesThrough()
}

// limitsInForce asks gVisor for the limits that it enforces, and the host for the rest.
func (b *box) limitsInForce(ctx context.Context) (*spec.Limits, error) {
	var usage boxUsage
	if err := b.call(ctx, "Measure", boxRequest{}, &usage); err != nil {
		return nil, err
	}
	hostCPULimit := b.kernel.group.CPULimitOf(b.kernel.runsc.Process.Pid)
	return &spec.Limits{Memory: usage.MemoryLimit, Processes: usage.TaskLimit, CPUs: cmp.Or(usage.CPULimit, hostCPULimit)}, nil
}

// Stage implements verifiable.Sandbox. A box's packets leave only by way of this
// process, so one canary here stands for both the host and the outside.
func (s *sandbox) Stage(context.Context) (verifiable.Stage, error) {
	here := verifiable.Site{What: "this machine", Place: verifiable.ThisProcess, Caller: "control"}
	return verifiable.Stage{
		Spec:    verifiable.Control(s.spec),
		Control: "control",
		Outside: here,
		Hosts:   verifiable.OneHost(s.spec, here),
	}, nil
}
