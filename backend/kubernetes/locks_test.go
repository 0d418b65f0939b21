package kubernetes

import (
	"testing"

	"paddock/spec"
)

func TestAClaimWhoseLocksWouldNotHoldIsRefused(t *testing.T) {
	const file = `
		x-writer: &writer {<<: *box, volumes: ["shared:/shared"]}
		services: {default: *writer, other: *writer}
		volumes: {shared: }`
	s := newSite(t)
	secondLock := func() string {
		sandbox := s.open(s.run(), composed(t, file))
		s.sh(sandbox.Default(), "flock /shared/lock sh -c 'touch /shared/held; sleep 600' >/dev/null 2>&1 & until [ -e /shared/held ]; do sleep 0.1; done")
		return s.sh(sandbox.Box("other"), "flock -n /shared/lock echo granted || echo refused")
	}
	want(t, "under runc", secondLock(), "refused")

	s.options.RuntimeClass = "gvisor"
	_, err := s.try(s.run(), composed(t, file))
	contains(t, as[*spec.Error](t, err), "default and other may both write to shared")

	t.Setenv("PADDOCK_WAIVE_SHARED_LOCKS", "1")
	want(t, "under gVisor, with the waiver", secondLock(), "granted")
}
