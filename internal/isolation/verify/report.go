package verify

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"paddock/internal/backendkit/verifiable"
)

const (
	// probeTime bounds one subcommand, which takes seconds on a machine at rest.
	probeTime = 5 * time.Minute
	maxOutput = 4 << 20
	maxLine   = 1 << 20
)

var errTooMuch = errors.New("the probe printed too much")

// A lineWriter passes on the lines of a subcommand: a kind, and at least three fields.
type lineWriter struct {
	take    func(kind string, fields []string)
	partial []byte
	total   int
}

func (w *lineWriter) Write(p []byte) (int, error) {
	if w.total += len(p); w.total > maxOutput || len(w.partial) > maxLine {
		return 0, errTooMuch
	}
	for w.partial = append(w.partial, p...); ; {
		line, rest, whole := bytes.Cut(w.partial, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		words := strings.Split(string(line), "\t")
		fields := make([]string, max(len(words)-1, 3))
		for i, word := range words[1:] {
			fields[i], _ = strconv.Unquote(word)
		}
		w.partial = rest
		w.take(words[0], fields)
	}
}

// A report is the lines of a subcommand, by kind. After an error it has none.
type report struct {
	lines map[string][][]string
	err   error
}

func ask(ctx context.Context, post verifiable.Post, args ...string) report {
	ctx, cancel := context.WithTimeout(ctx, probeTime)
	defer cancel()
	lines := map[string][][]string{}
	output := &lineWriter{take: func(kind string, fields []string) { lines[kind] = append(lines[kind], fields) }}
	if err := post(ctx, output, args...); err != nil {
		return report{err: err}
	} else if output.total > maxOutput || len(output.partial) > 0 {
		return report{err: errors.New("the probe's output was cut short")}
	}
	return report{lines: lines}
}

// firsts returns the first field of each line of a kind.
func (r report) firsts(kind string) (all []string) {
	for _, fields := range r.lines[kind] {
		all = append(all, fields[0])
	}
	return all
}

// value returns the second field of the line that has this kind and first field.
func (r report) value(kind, name string) string {
	if i := slices.Index(r.firsts(kind), name); i >= 0 {
		return r.lines[kind][i][1]
	}
	return ""
}

// selfTest is the control that "call" and "lookup" make on the box's loopback.
func (r report) selfTest() control {
	if r.err != nil {
		return broken("the probe did not run: %v", r.err)
	} else if r.lines["control"] == nil {
		return broken("the probe did not reach a canary on the box's own loopback")
	}
	return worked("in this box the probe reached a canary on loopback")
}

// An address is one of a machine's, on an interface that may be named.
type address struct {
	netip.Prefix
	device string
}

// addresses leaves out those that mean nothing beyond one link.
func (r report) addresses() (all []address) {
	for _, fields := range r.lines["address"] {
		if p, err := netip.ParsePrefix(fields[0]); err == nil && p.Addr().IsGlobalUnicast() {
			all = append(all, address{p, fields[1]})
		}
	}
	return all
}

// A survey is what a kernel says of itself and of a process.
type survey struct{ report }

func surveyOf(ctx context.Context, post verifiable.Post) (*survey, error) {
	r := ask(ctx, post, "survey")
	if r.err != nil {
		return nil, r.err
	}
	return &survey{r}, nil
}

// surveyHere has as much as it takes to tell this machine's kernel from another.
func surveyHere() *survey {
	version, _ := os.ReadFile("/proc/version")
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return &survey{report{lines: map[string][][]string{"fact": {{"version", string(version)}, {"boot", string(boot)}}}}}
}

// fact is empty for a survey that is missing.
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
	return append(strings.Fields(line), "")[0]
}

func (s *survey) release() string {
	return append(strings.Fields(strings.TrimPrefix(s.fact("version"), "Linux version ")), "")[0]
}

// gVisor goes by the fixed version that it gives, in its newer and its older form.
func (s *survey) gVisor() bool {
	return strings.HasSuffix(s.release(), "-gvisor") || strings.Contains(s.fact("version"), "#1 SMP Sun Jan 10 15:06:54 PST 2016")
}

// sameKernel goes by the id that a kernel draws as it boots.
func (s *survey) sameKernel(other *survey) bool {
	return s.fact("boot") != "" && s.fact("boot") == other.fact("boot")
}
