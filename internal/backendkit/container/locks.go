package container

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"paddock/spec"
)

// IsGVisor reports whether a Docker runtime or a Kubernetes runtime class is gVisor, going by its name.
func IsGVisor(runtime string) bool {
	return strings.Contains(runtime, "runsc") || strings.Contains(runtime, "gvisor")
}

// UnsharedLocks refuses a volume or directory that two boxes may write to while either has a gVisor of its own.
// Each gVisor keeps its file locks to itself, so both boxes would get a lock, and lose data without an error.
func UnsharedLocks(s *spec.Spec, runtime func(*spec.Box) string) (problems []spec.Problem) {
	if waived, _ := strconv.ParseBool(os.Getenv("PADDOCK_WAIVE_SHARED_LOCKS")); waived {
		return nil
	}
	type storage struct {
		kind   spec.MountKind
		source string
	}
	writers := map[storage][]*spec.Box{}
	inGVisor := func(b *spec.Box) bool { return IsGVisor(runtime(b)) }
	for i := range s.Boxes {
		b := &s.Boxes[i]
		for _, m := range b.Mounts {
			key := storage{m.Kind, m.Source}
			if m.ReadOnly || m.Source == "" || m.Kind == spec.MountTmpfs || slices.Contains(writers[key], b) {
				continue
			}
			writers[key] = append(writers[key], b)
			if all := writers[key]; len(all) > 1 && slices.ContainsFunc(all, inGVisor) {
				problems = append(problems, s.Origin.Problem(b.Key("volumes"),
					"%s and %s may both write to %s, and under gVisor neither sees the other's locks or sockets there; "+
						"make it read-only in one, use the runtime runc or the embedded backend, "+
						"or set PADDOCK_WAIVE_SHARED_LOCKS=1 if nothing there needs a lock",
					all[0].Name, b.Name, m.Source))
			}
		}
	}
	return problems
}
