package report

import (
	"cmp"
	"fmt"
	"slices"

	"paddock/internal/audit"
	"paddock/internal/isolation/profile"
)

const maxProbes = 60

// meanings has the levels of each axis in words.
var meanings = [3][]string{
	{"The model may run any code that it writes", "Only listed tools and commands", "No tools"},
	{"No isolation from the host", "Containers on the local machine", "Containers on a remote cluster", "Virtual machines on a remote server"},
	{"Any outside address", "Approved hosts only", "Nothing outside"},
}

// A section is the page's part about one set-up.
type section struct {
	Number   int
	State    State
	Why      string
	Facts    [][2]string
	Profiles [3]string
	Axes     []axis
	Pictures []picture
	// Undrawn says what the pictures leave out.
	Undrawn []string
	Probes  table
}

type axis struct {
	Title string
	// Levels are required, configured and verified.
	Levels [3]level
}

type level struct {
	Code, Meaning string
	Short         bool
}

func (u *setup) section(index int, run string) section {
	o := u.open
	s := section{Number: index + 1, Probes: u.probes(run)}
	s.State, s.Why = u.state()
	s.Profiles = [3]string{u.required.String(), u.configured.String(), u.verified.String()}
	if u.required == (profile.Profile{}) {
		s.Profiles[0] = "nothing"
	}
	if u.outcome == "" {
		s.Profiles[2] = "not verified"
	}
	for a, title := range []string{"Tools", "Host", "Network"} {
		row, on := axis{Title: title}, func(p profile.Profile) int { return []int{p.T, p.H, p.N}[a] }
		for i, p := range []profile.Profile{u.required, u.configured, u.verified} {
			row.Levels[i] = level{fmt.Sprintf("%c%d", title[0], on(p)), meanings[a][on(p)], on(p) < on(u.required)}
		}
		if on(u.required) == 0 {
			row.Levels[0].Meaning = "No minimum"
		}
		if u.outcome == "" {
			row.Levels[2] = level{Meaning: "Not tested"}
		} else if u.outcome != audit.Passed && on(u.verified) < on(u.configured) {
			row.Levels[2].Meaning = "No more than this was shown"
		}
		s.Axes = append(s.Axes, row)
	}

	fact := func(title, value string) {
		if value != "" {
			s.Facts = append(s.Facts, [2]string{title, value})
		}
	}
	fact("File", text(o.File))
	fact("Backend", name(o.Backend))
	fact("Used by", some(u.sandboxes, "sandbox"))
	fact("Spec digest", name(o.Spec))
	fact("Listed tools", joined(o.Tools))
	var permitted []string
	for _, command := range o.Commands {
		permitted = append(permitted, fmt.Sprint(command))
	}
	fact("Listed commands", joined(permitted))
	if u.evidence != nil {
		kernels := map[string]string{}
		for box, boundary := range u.evidence.Boundaries {
			kernels[box] = cmp.Or(map[string]string{"shared": "shared with the host", "gvisor": "gVisor", "vm": "its own, in a VM"}[boundary], boundary)
		}
		fact("Kernel of each box", joined(pairs(kernels)))
		fact("Versions", joined(pairs(u.evidence.Versions)))
	}

	s.Pictures = []picture{draw(o, "wide", 800), draw(o, "narrow", 400)}
	if len(o.Boxes) > maxBoxes || len(o.Networks) > maxNetworks {
		s.Undrawn = append(s.Undrawn, fmt.Sprintf("Left out: %s and %s, which may have ways out. The profile above counts them.",
			some(int64(max(len(o.Boxes)-maxBoxes, 0)), "more box"), some(int64(max(len(o.Networks)-maxNetworks, 0)), "more network")))
	}
	if warning := undrawnWay(o); warning != "" {
		s.Undrawn = append(s.Undrawn, warning)
	}
	return s
}

// probes has the worst first, and one row for the boxes in which a probe saw the same.
func (u *setup) probes(run string) table {
	t := table{
		Title: "Tests from inside", Columns: columns("Result:mark", "Probe:short", "Boxes:code", "What it saw", "Control"),
		None: `Not verified. Run "paddock verify" on the same file, and name its run to "paddock report --with".`,
	}
	if u.evidence == nil {
		if u.outcome != "" {
			t.None = "Left out: the probes, which ran in another sandbox. The report on the whole run has more."
		}
		return t
	}
	t.Lead = "A control shows that its probe could have failed. "
	if u.verifications > 1 {
		t.Lead += "This is the worst of " + number(u.verifications) + " verifications. "
	}
	if u.witness != run {
		t.Lead += "These probes ran in another run, " + name(u.witness) + "."
	}
	var distinct []audit.Probe
	boxes := map[audit.Probe][]string{}
	for _, p := range u.evidence.Probes {
		box := p.Box
		p.Box = ""
		if boxes[p] = append(boxes[p], box); len(boxes[p]) == 1 {
			distinct = append(distinct, p)
		}
	}
	slices.SortStableFunc(distinct, func(a, b audit.Probe) int { return gravity(b.Outcome) - gravity(a.Outcome) })
	for _, p := range distinct[:min(len(distinct), maxProbes)] {
		t.Rows = append(t.Rows, []string{name(string(p.Outcome)), name(p.Name), clip(joined(boxes[p]), maxName), text(p.Detail), text(p.Control)})
	}
	if len(distinct) > maxProbes {
		t.LeftOut = "Left out: " + some(int64(len(distinct)-maxProbes), "more row") + ", none with a worse result than the last here."
	}
	return t
}
