package report

import (
	"cmp"
	"fmt"
	"slices"

	"paddock/internal/audit"
	"paddock/internal/isolation/profile"
)

const maxProbes = 60

// An axisWords describes one axis of a profile.
type axisWords struct {
	title    string
	levelOf  func(profile.Profile) int
	meanings []string // by level
}

var axes = []axisWords{
	{"Tools", func(p profile.Profile) int { return p.T }, []string{
		"The model may run any code that it writes", "Only listed tools and commands", "No tools",
	}},
	{"Host", func(p profile.Profile) int { return p.H }, []string{
		"No isolation from the host", "Containers on the local machine", "Containers on a remote cluster",
		"Virtual machines on a remote server",
	}},
	{"Network", func(p profile.Profile) int { return p.N }, []string{
		"Any outside address", "Approved hosts only", "Nothing outside",
	}},
}

// boundaryWords describes the values of a verification's Boundaries.
var boundaryWords = map[string]string{"shared": "shared with the host", "gvisor": "gVisor", "vm": "its own, in a VM"}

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
	// Short says that the level is below what is required.
	Short bool
}

func (u *setup) section(index int, run string) section {
	o := u.open
	s := section{Number: index + 1, Facts: u.facts(), Probes: u.probes(run)}
	s.State, s.Why = u.state()
	s.Profiles = [3]string{u.required.String(), u.configured.String(), u.verified.String()}
	if u.required == (profile.Profile{}) {
		s.Profiles[0] = "nothing"
	}
	if u.outcome == "" {
		s.Profiles[2] = "not verified"
	}
	for _, words := range axes {
		s.Axes = append(s.Axes, u.axis(words))
	}
	s.Pictures = []picture{draw(o, "wide", 800), draw(o, "narrow", 400)}
	moreBoxes := max(len(o.Boxes)-maxBoxes, 0)
	moreNetworks := max(len(o.Networks)-maxNetworks, 0)
	if moreBoxes > 0 || moreNetworks > 0 {
		s.Undrawn = append(s.Undrawn, fmt.Sprintf("Left out: %s and %s, which may have ways out. The profile above counts them.",
			plural(int64(moreBoxes), "more box"), plural(int64(moreNetworks), "more network")))
	}
	if warning := undrawnWay(o); warning != "" {
		s.Undrawn = append(s.Undrawn, warning)
	}
	return s
}

// axis returns one row of the table of profiles.
func (u *setup) axis(words axisWords) axis {
	row := axis{Title: words.title}
	required := words.levelOf(u.required)
	for i, p := range []profile.Profile{u.required, u.configured, u.verified} {
		n := words.levelOf(p)
		row.Levels[i] = level{Code: fmt.Sprintf("%c%d", words.title[0], n), Meaning: words.meanings[n], Short: n < required}
	}
	if required == 0 {
		row.Levels[0].Meaning = "No minimum"
	}
	if u.outcome == "" {
		row.Levels[2] = level{Meaning: "Not tested"}
	} else if u.outcome != audit.Passed && words.levelOf(u.verified) < words.levelOf(u.configured) {
		row.Levels[2].Meaning = "No more than this was shown"
	}
	return row
}

// facts returns the titles and values that describe a set-up, without the empty ones.
func (u *setup) facts() (facts [][2]string) {
	fact := func(title, value string) {
		if value != "" {
			facts = append(facts, [2]string{title, value})
		}
	}
	o := u.open
	fact("File", text(o.File))
	fact("Backend", name(o.Backend))
	fact("Used by", plural(u.sandboxes, "sandbox"))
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
			kernels[box] = cmp.Or(boundaryWords[boundary], boundary)
		}
		fact("Kernel of each box", joined(pairs(kernels)))
		fact("Versions", joined(pairs(u.evidence.Versions)))
	}
	return facts
}

// probes returns the table of probes, the worst first. Boxes in which a probe saw the same share a row.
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
	if u.evidenceRun != run {
		t.Lead += "These probes ran in another run, " + name(u.evidenceRun) + "."
	}
	var distinct []audit.Probe
	boxes := map[audit.Probe][]string{}
	for _, p := range u.evidence.Probes {
		box := p.Box
		p.Box = ""
		boxes[p] = append(boxes[p], box)
		if len(boxes[p]) == 1 {
			distinct = append(distinct, p)
		}
	}
	slices.SortStableFunc(distinct, func(a, b audit.Probe) int { return rank(b.Outcome) - rank(a.Outcome) })
	for _, p := range atMost(distinct, maxProbes) {
		where := clip(joined(boxes[p]), maxName)
		t.Rows = append(t.Rows, []string{name(string(p.Outcome)), name(p.Name), where, text(p.Detail), text(p.Control)})
	}
	if len(distinct) > maxProbes {
		t.LeftOut = "Left out: " + plural(int64(len(distinct)-maxProbes), "more row") + ", none with a worse result than the last here."
	}
	return t
}
