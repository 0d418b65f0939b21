//go:build linux

package paddock_test

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"paddock/internal/frontend/api"
)

func TestPolicies(t *testing.T) {
	const (
		ceiling = "ceiling: [packages.example, '**.mirror.example']\n"
		strong  = closed + "    privileged: true"
	)
	allow := func(rule string) string { return open + "x-paddock: {allow: ['" + rule + "']}" }
	waive := func(what, more string) string {
		return "waivers: [{reason: r, approver: security lead, expires: 2999-01-01, waives: " + what + more + "}]"
	}
	lapsed := func(what string) string { return strings.Replace(waive(what, ""), "2999", "2001", 1) }
	// scoped forbids privileged boxes, and waives that within a scope.
	scoped := func(scope string) string {
		return "forbid: [privileged]\n" + waive("privileged", ", scope: {"+scope+"}")
	}
	for _, c := range []struct{ policy, text, want, says string }{
		{"minimum: H1.N2", closed, "H1.N2", ""},
		{"minimum: N1", open, "H1.N2 tightened@0", "requires T0.H0.N1"},
		{"minimum: H2", closed, "H1.N2 !profile@0", "policy.yaml requires T0.H2.N0"},
		{"minimum: H2\n" + waive("H2", ""), closed, "H1.N2 waiver@0", "waives H2 until 2999-01-01, approved by security lead: r"},
		{"minimum: H2\n" + waive("H2", ""), strong, "H0.N0 !profile@0 !profile@6 privileged@6 waiver@0", ""},
		{"minimum: H2\n" + lapsed("H2"), closed, "H1.N2 !profile@0", "its waiver of H2 expired after 2001-01-01"},
		{"minimum: H2\n" + waive("H2", ""), closed + "x-paddock: {profile: H2}", "H1.N2 !profile@6 waiver@0", ""},
		{"minimum: N2\n" + waive("N2", ""), allow("a.example"), "H1.N1 waiver@0", ""},
		{"minimum: N2\n" + waive("N2", ""), open + "x-paddock: {setup_allow: [a.example]}", "H1.N2 setup-network@5 waiver@0", ""},
		{"minimum: N2\n" + waive("N2", ""), closed, "H1.N2", ""},
		{"minimum: N2\n" + lapsed("N1"), open, "H1.N2 tightened@0", "expired"},
		{ceiling, allow("a.b.mirror.example:443"), "H1.N1", ""},
		{ceiling, allow("packages.example:8443"), "H1.N1 !ceiling@5", "beyond the ceiling"},
		{ceiling, open + "x-paddock: {setup_allow: [a.example]}", "H1.N2 !ceiling@5 setup-network@5", ""},
		{ceiling, open + "    x-paddock: {allow: [a.example]}", "H1.N1 !ceiling@5", ""},
		{ceiling, open, "H1.N2 tightened@0", "has a ceiling"},
		{ceiling, strong, "H0.N0 !ceiling@6 privileged@6", ""},
		{"ceiling:", allow("packages.example"), "H1.N1 !ceiling@5", ""},
		{ceiling + waive("a.example", ""), allow("a.example"), "H1.N1 waiver@0", ""},
		{ceiling + waive("a.example", ""), allow("b.example"), "H1.N1 !ceiling@5", ""},
		{ceiling + waive("a.example", ""), allow("packages.example"), "H1.N1", ""},
		{ceiling + lapsed("a.example"), allow("a.example"), "H1.N1 !ceiling@5", "expired after 2001-01-01"},
		{ceiling + waive("ceiling", ""), open, "H1.N0 open-network@3 waiver@0", ""},
		{"forbid: [privileged]", closed, "H1.N2", ""},
		{"forbid: [privileged]", strong, "H0.N0 !privileged@6", "forbids privileged"},
		{"forbid: [open-network]", allow("*"), "H1.N0 !open-network@5 broad-allow@5 upload-allow@5", ""},
		{"forbid: [privileged]\n" + lapsed("privileged"), strong, "H0.N0 !privileged@6", "expired"},
		{
			"forbid: [privileged]\nminimum: H1.N2\n" + ceiling + waive("[privileged, H1, N1, ceiling]", ""),
			strong,
			"H0.N0 privileged@6 waiver@0",
			"waives N1",
		},
		{
			scoped("backends: [docker], images: [" + pinned + "], users: [" + strconv.Itoa(os.Getuid()) + "]"),
			strong,
			"H0.N0 privileged@6 waiver@0",
			"",
		},
		{scoped("backends: [kubernetes]"), strong, "H0.N0 !privileged@6", ""},
		{scoped("users: [somebody-else]"), strong, "H0.N0 !privileged@6", ""},
		{scoped("images: [" + pinned + "]"), strong + "\n    build: .", "H0.N0 !privileged@6 built-image@7", ""},
		{
			scoped("images: [" + pinned + "]"),
			strong + "\n  b: {<<: *box, image: b, network_mode: none}",
			"H0.N0 !privileged@6 unpinned-image@7",
			"",
		},
	} {
		t.Setenv("USER", "somebody-else")
		a := checked(t, api.OpenRequest{}, "compose.yaml", sound+c.text, "policy.yaml", "version: 1\n"+c.policy)
		said := ""
		for _, f := range a.Findings {
			said += f.Message + "\n"
		}
		if got := brief(t, a); got != c.want || !strings.Contains(said, c.says) || a.OK == strings.Contains(c.want, "!") {
			t.Errorf("%q under %q:\ngot  %s\nwant %s, and %q in:\n%s", c.text, c.policy, got, c.want, c.says, said)
		}
	}
}

func TestEveryPolicyHolds(t *testing.T) {
	const strict = "version: 1\nforbid: [capability]\nverify: true\n"
	const lax = strict + "waivers: [{waives: [capability, verify], reason: r, approver: a, expires: 2999-01-01}]"
	for _, pair := range [][2]string{{strict, lax}, {lax, strict}, {lax, lax}} {
		a := checked(t, api.OpenRequest{}, "compose.yaml", sound+closed+"    cap_add: [SYS_ADMIN]",
			"policy1.yaml", pair[0], "policy2.yaml", pair[1])
		if waived := pair[0] == pair[1]; a.OK != waived || a.Verify == waived || len(a.Policies) != 2 {
			t.Errorf("under %q: %+v", pair, a)
		}
	}
}

func TestACeilingRefusesWhatCannotBeClosed(t *testing.T) {
	const policy = "version: 1\nceiling: [a.example]"
	for name, text := range map[string]string{
		"values.yaml": "additionalResources: [{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, " +
			"metadata: {name: a}, spec: {egress: [{}]}}]",
		"proxmox.yaml": "vms_config: [{vm_source_config: {existing_vm_template_tag: a}}]",
		"compose.yaml": sound + open,
	} {
		request := api.OpenRequest{Learn: name == "compose.yaml"}
		free := checked(t, request, name, text)
		held := checked(t, request, name, text, "policy.yaml", policy)
		if !free.OK || held.OK {
			t.Errorf("%s gives %s, and under a ceiling %s", name, brief(t, free), brief(t, held))
		}
	}
}
