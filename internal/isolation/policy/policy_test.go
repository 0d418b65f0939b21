package policy

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"paddock/internal/gateway/allowlist"
	"paddock/internal/isolation/profile"
	"paddock/spec"
)

func writePolicy(t *testing.T, text string) string {
	name := filepath.Join(t.TempDir(), "p.yaml")
	if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return name
}

func TestBadPolicies(t *testing.T) {
	const head = "version: 1\nminimum: N1\nforbid: [device]\nceiling: []\nwaivers:\n"
	waiver := func(from, to string) string {
		return head + strings.Replace("- waives: device\n  reason: r\n  approver: a\n  expires: 2027-01-31\n", from, to, 1)
	}
	for text, want := range map[string]string{
		"":                                        "version: a policy states its format",
		"- a":                                     "must hold keys",
		"version: 2\nfuture: a":                   ":1: version: this Paddock reads only version 1",
		"version: 1\nforbidden: [device]":         ":2: forbidden: unknown key",
		"version: 1\nforbid:\n- device\n- priv":   `:4: forbid[1]: "priv" is not a feature`,
		"version: 1\nforbid: [unsupported]":       "is not a feature",
		"version: 1\nforbid: device":              ":2: forbid: this must be a list",
		"version: 1\nminimum:":                    ":2: minimum: this is empty",
		"version: 1\nminimum: N3":                 ":2: minimum: \"N3\" is not a profile",
		"version: 1\nminimum: T0.H0.N1":           "write T0.H1.N1",
		"version: 1\nverify: maybe":               ":2: verify: this must be true or false",
		"version: 1\nceiling: ['*.com']":          ":2: ceiling[0]:",
		"version: 1\nverify: yes\nverify: no":     ":3: verify: the key is already set",
		"version: 1\n---\nminimum: N2":            ":2: a policy has one document",
		waiver("  reason: r\n", ""):               ":6: waivers[0].reason: every waiver needs this",
		waiver("approver: a", "approver: ' '"):    ":8: waivers[0].approver: every waiver needs this",
		waiver("  expires: 2027-01-31\n", ""):     "waivers[0].expires: every waiver needs this",
		waiver("2027-01-31", "01/02/2027"):        `:9: waivers[0].expires: "01/02/2027" is not a date`,
		waiver("device", "[]"):                    "waives: every waiver needs this",
		waiver("device", "devise"):                `"devise" cannot be waived`,
		waiver("device", "privileged"):            "this file has no rule",
		waiver("device", "N2"):                    "this file has no rule",
		waiver("device", "H1.N1"):                 "list each level by itself",
		waiver(": r\n", ": r\n  scope:\n"):        ":8: waivers[0].scope: this is empty",
		waiver(": r\n", ": r\n  users: [a]\n"):    ":8: waivers[0].users: unknown key",
		waiver("", "") + "  scope: {users: []}":   "scope.users: this is empty",
		waiver("", "") + "  scope: {user: [a]}":   "scope.user: unknown key",
		waiver("", "") + "  scope: {images: [a]}": "anybody can give an image this name",
	} {
		_, err := read(writePolicy(t, text))
		if _, typed := errors.AsType[*spec.Error](err); !typed || !strings.Contains(err.Error(), want) {
			t.Errorf("%q:\ngot  %v\nwant %s", text, err, want)
		}
	}
}

func TestTheMachinesPolicyAppliesWheneverItIsThere(t *testing.T) {
	system, other, dir := writePolicy(t, "version: 1"), writePolicy(t, "version: 1"), t.TempDir()
	if err := os.Symlink("nowhere", dir+"/link"); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		system string
		named  []string
		count  int // -1 for an error
	}{
		{system, nil, 1}, {system, []string{other, system}, 2}, {dir + "/absent/p.yaml", nil, 0},
		{dir + "/link", nil, -1}, {dir + "/link/p.yaml", nil, -1}, {dir, nil, -1}, {writePolicy(t, "["), []string{other}, -1},
		{system, []string{dir + "/absent"}, -1}, {system, []string{""}, -1},
	} {
		if policies, err := load(c.system, c.named); (err != nil) != (c.count < 0) || len(policies) != max(c.count, 0) {
			t.Errorf("%+v: got %d policies, and the error %v", c, len(policies), err)
		}
	}
}

func TestNewRulesOfARunningSandbox(t *testing.T) {
	p, err := read(writePolicy(t, `{version: 1, minimum: N2, ceiling: [a.example, git.example], forbid: [upload-allow],
  waivers: [{waives: [N2, b.example, c.example], reason: r, approver: a, expires: 2027-01-31}]}`))
	if err != nil {
		t.Fatal(err)
	}
	lastMoment := time.Date(2027, 1, 31, 23, 59, 59, 0, time.UTC)
	list := func(texts ...string) allowlist.List {
		l, _ := allowlist.ParseList(texts)
		return l
	}
	withWaivers := p.For(new(spec.Spec), "", lastMoment)
	if err := withWaivers.CheckRule(list("b.example")[0]); err != nil {
		t.Fatal(err)
	}
	if used := withWaivers.NeededWaivers(profile.Profile{N: 1}); len(used) != 2 {
		t.Fatalf("a spec at N1 that reaches b.example uses the waivers %v", used)
	}
	withoutWaivers := p.For(new(spec.Spec), "", lastMoment)
	if used := withoutWaivers.NeededWaivers(profile.Profile{N: 2}); used != nil {
		t.Fatalf("a spec at N2 uses the waivers %v", used)
	}
	for _, c := range []struct {
		terms      *Terms
		after      time.Duration
		rule, want string
	}{
		{withWaivers, 0, "a.example", ""}, {withWaivers, 0, "b.example", ""},
		{withWaivers, 0, "c.example", "beyond the ceiling"}, // The start did not use this host's waiver.
		{withWaivers, 0, "git.example", "forbids upload-allow"},
		{withWaivers, time.Second, "b.example", "expired after 2027-01-31"},
		{withoutWaivers, 0, "a.example", "requires T0.H0.N2"},
	} {
		err := c.terms.CheckUpdate(list(c.rule), lastMoment.Add(c.after))
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.rule, err, c.want)
		}
	}
}
