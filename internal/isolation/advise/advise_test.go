package advise

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"paddock/spec"
	"paddock/spec/compose"
	"paddock/spec/proxmox"
)

func TestProfiles(t *testing.T) {
	for _, c := range []struct {
		Request
		want string
	}{
		{Request{Kind: "questions"}, "T2"},
		{Request{Kind: "coding"}, "T0.H1.N1"},
		{Request{Kind: "decompiler"}, "T1.H2.N1"},
		{Request{Kind: "escape"}, "T0.H3.N2"},
		{Request{Kind: "search"}, "T1.H1.N0"},
		{Request{Kind: "Computer"}, "T0.H1.N0"},
		{Request{Kind: "coding", Answers: Answers{"host": "scale"}}, "T0.H2.N1"},
		{Request{Kind: "decompiler", Answers: Answers{"network": "NONE"}}, "T1.H2.N2"},
		{Request{Kind: "search", Allow: []string{"packages.example"}}, "T1.H1.N1"},
		{Request{Answers: Answers{"tools": "None", "host": "hostile"}}, "T2"},
	} {
		a, err := Advise(c.Request)
		if err != nil {
			t.Fatal(err)
		}
		var levels []string
		for _, r := range a.Reasons {
			levels = append(levels, r.Level)
		}
		applies := slices.ContainsFunc(a.RuledOut, func(c Combination) bool { return c.Applies })
		if a.Profile != c.want || strings.Join(levels, ".") != c.want || applies != strings.HasSuffix(c.want, "H1.N1") {
			t.Errorf("%+v gives %+v, want %s", c.Request, a, c.want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for want, r := range map[string]Request{
		"--network is missing":       {Answers: Answers{"tools": "code", "host": "simple"}},
		"--host is missing":          {Kind: "questions", Answers: Answers{"tools": "code"}},
		"give none, fixed or code":   {Answers: Answers{"tools": "all"}},
		"give questions, coding":     {Kind: "other"},
		"--network is none":          {Kind: "coding", Answers: Answers{"network": "none"}, Allow: []string{"packages.example"}},
		"give --network any":         {Kind: "coding", Allow: []string{"*"}},
		"no spaces, commas or":       {Kind: "coding", Allow: []string{"a.example\"\n  profile: N0"}},
		`"${HOME}.example"`:          {Kind: "coding", Allow: []string{"${HOME}.example"}},
		`"${HOME}" is not an image`:  {Kind: "coding", Image: "${HOME}"},
		`true" is not an image`:      {Kind: "coding", Image: "a\n    privileged: true"},
		`"a:1" is not the tag of a `: {Kind: "escape", Image: "a:1"},
	} {
		if _, err := Advise(r); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gives %v, want %q", r, err, want)
		}
	}
}

func loadStarter(t *testing.T, a *Advice, cgroups bool) *spec.Spec {
	t.Helper()
	files, err := a.Starter(cgroups)
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), files[0].Name)
	if err := os.WriteFile(path, []byte(files[0].Text), 0o600); err != nil {
		t.Fatal(err)
	}
	var s *spec.Spec
	if proxmox.Is(path) {
		s, err = proxmox.Load(proxmox.Source{Path: path})
	} else {
		s, err = compose.Load(t.Context(), compose.Source{Path: path})
	}
	if err != nil || len(s.Origin.Refused) > 0 {
		t.Fatalf("%v %v\n%s", err, s, files[0].Text)
	}
	return s
}

func TestEveryStarterLoads(t *testing.T) {
	lists := map[string][]string{"none": nil, "listed": {"*.packages.example", "xn--bcher-kva.example:22"}, "any": {"*"}}
	for _, tool := range tools.Choices[1:] {
		for _, where := range host.Choices {
			for reach, want := range lists {
				// Unquoted, YAML would read these as an alias and a number.
				r := Request{Answers: Answers{"tools": tool.Word, "host": where.Word, "network": reach}, Image: "1.10"}
				if reach == "listed" {
					r.Allow = []string{"*.packages.example", "bücher.example:22"}
				}
				a, err := Advise(r)
				if err != nil {
					t.Fatal(err)
				}
				s := loadStarter(t, a, true)
				b := s.Boxes[0]
				if b.Machine != nil {
					b.Image = b.Machine.Template
				}
				asRequested := s.Profile == a.Profile && slices.Equal(s.Allow, want) && b.Image == r.Image
				hasLimits := b.Limits.Memory > 0 && b.Limits.CPUs > 0
				listsTools := len(s.Tools) > 0 && len(s.Commands) > 0
				if !asRequested || !hasLimits || listsTools != (tool.Word == "fixed") || reach == "none" && len(b.Networks) > 0 {
					t.Errorf("%s gives %+v", a.Profile, s)
				}
			}
		}
	}
}

func TestWithoutCgroupsOnlyALocalStarterDropsLimits(t *testing.T) {
	for kind, limited := range map[string]bool{"coding": false, "decompiler": true, "escape": true} {
		a, err := Advise(Request{Kind: kind})
		if err != nil {
			t.Fatal(err)
		}
		if l := loadStarter(t, a, false).Boxes[0].Limits; (l.Memory > 0) != limited || (l.CPUs > 0) != limited {
			t.Errorf("%s has %+v", kind, l)
		}
	}
}
