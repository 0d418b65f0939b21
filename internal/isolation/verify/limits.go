package verify

import (
	"math"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"paddock/internal/backendkit/container"
	"paddock/spec"
)

// A resource is something that a spec can limit. Zero means no limit.
type resource struct {
	name string
	of   func(*spec.Limits) float64
	show func(float64) string
	// whole is how much of it a box's own kernel shows.
	whole func(*survey) float64
}

func number(text string) float64 { return container.ParseLimit([]string{text}) }

func plainly(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }

var resources = []resource{
	{"memory", func(l *spec.Limits) float64 { return float64(l.Memory) }, units.BytesSize, func(s *survey) float64 { return 1024 * number(s.field("meminfo", "MemTotal")) }},
	{"cpu", func(l *spec.Limits) float64 { return l.CPUs }, plainly, func(s *survey) float64 { return number(s.fact("cpus")) }},
	{"processes", func(l *spec.Limits) float64 { return float64(l.Processes) }, plainly, func(s *survey) float64 { return number(s.fact("nproc")) }},
	{"disk", func(l *spec.Limits) float64 { return float64(l.Disk) }, units.BytesSize, func(s *survey) float64 { return number(s.fact("disk")) }},
}

// inGroups returns the tightest limit among a process's control groups.
func (s *survey) inGroups(name string) (least float64) {
	for _, fields := range s.lines["limit"] {
		if n := container.ParseLimit(strings.Fields(fields[1])); fields[0] == name && n > 0 && (least == 0 || n < least) {
			least = n
		}
	}
	return least
}

// limit reads, and uses nothing up. The control is the same reading in a box that was given other limits.
func (e *examination) limit(r resource) verdict {
	stated, other := r.of(&e.Box.Box.Limits), e.surveys[e.Stage.Control]
	read, from := r.whole, "the box's kernel"
	told := e.BoxDescription.Limits
	// The embedded backend leaves the disk to gVisor, and a kubelet watches the disk itself.
	outer := told != nil && (r.name == "disk" && e.Traits.Cluster ||
		r.name != "disk" && e.boundary != "shared" && (r.name != "processes" || told.Processes > 0))
	switch {
	case outer:
		from, read = e.LimitsFrom, func(s *survey) float64 {
			if s == e.survey {
				return r.of(told)
			}
			return r.of(e.ControlLimits)
		}
		if e.ControlLimits == nil {
			other = nil
		}
	case r.name != "disk" && e.boundary == "shared":
		from, read = "the box's control group", func(s *survey) float64 { return s.inGroups(r.name) }
	}
	show := func(n float64) string {
		if n == 0 {
			return "none"
		}
		return r.show(n)
	}
	got := read(e.survey)
	if r.name == "cpu" && !outer && e.boundary == "shared" && got == 0 && r.whole(e.survey) <= stated {
		return skipped("the machine has no more CPUs than the limit of %s", show(stated))
	}
	const rounding = 1.01
	most := stated * rounding
	if r.name == "processes" {
		most += container.GuestRoom // the guests' threads come on top
	}
	if got == 0 || got > most {
		return failed("the spec states a %s limit of %s, but by %s it is %s; look for a waiver, or for what changes the box's settings", r.name, show(stated), from, show(got))
	}
	c := broken("there is no control to compare with")
	if other != nil {
		theirs := read(other)
		given := e.Stage.Limits != nil && math.Abs(theirs-r.of(e.Stage.Limits)) <= theirs/4
		if c = broken("the same reading in the control gives %s too", show(theirs)); theirs != got || given {
			c = worked("the same reading in the control, which has limits of its own or none, gives %s", show(theirs))
		}
	}
	return clean("the "+r.name+" limit of "+show(stated)+" is in force: by "+from+" it is "+show(got), c)
}
