package verify

import (
	"context"
	"os"
	"strings"

	"paddock/internal/backendkit/verifiable"
)

// A survey is what a kernel says of itself and of one process.
type survey struct{ output }

func takeSurvey(ctx context.Context, run verifiable.GuestRunner) (*survey, error) {
	o := runProbe(ctx, run, "survey")
	if o.err != nil {
		return nil, o.err
	}
	return &survey{o}, nil
}

// surveyThisProcess returns only the facts that tell this machine's kernel from another.
func surveyThisProcess() *survey {
	version, _ := os.ReadFile("/proc/version")
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	s := new(survey)
	s.add("fact", []string{"version", string(version)})
	s.add("fact", []string{"boot", string(bootID)})
	return s
}

// fact returns a named value, or "" if the value or the whole survey is missing.
func (s *survey) fact(name string) string {
	if s == nil {
		return ""
	}
	return strings.TrimSpace(s.value("fact", name))
}

// field returns the first word after a name in a file such as /proc/self/status.
func (s *survey) field(file, name string) string {
	_, rest, _ := strings.Cut("\n"+s.fact(file), "\n"+name+":")
	line, _, _ := strings.Cut(rest, "\n")
	return firstOrEmpty(strings.Fields(line))
}

// release returns the kernel's version number.
func (s *survey) release() string {
	return firstOrEmpty(strings.Fields(strings.TrimPrefix(s.fact("version"), "Linux version ")))
}

// isGVisor recognises the fixed version that gVisor reports, in its newer and its older form.
func (s *survey) isGVisor() bool {
	return strings.HasSuffix(s.release(), "-gvisor") || strings.Contains(s.fact("version"), "#1 SMP Sun Jan 10 15:06:54 PST 2016")
}

// sameKernel compares the random id that a kernel draws as it boots.
func (s *survey) sameKernel(other *survey) bool {
	return s.fact("boot") != "" && s.fact("boot") == other.fact("boot")
}

func firstOrEmpty(items []string) string {
	if len(items) == 0 {
		return ""
	}
	return items[0]
}
