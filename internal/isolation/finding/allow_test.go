package finding

import (
	"strings"
	"testing"

	"paddock/internal/gateway/allowlist"
	"paddock/spec"
)

func TestFindingsOfAllowlistRules(t *testing.T) {
	for want, rules := range map[string]string{
		"": "packages.example *.files.packages.example digital.example legit.example " +
			"a.example:8000-8010 203.0.113.0/24 storagenews.example",
		"broad-allow": "203.0.112.0/23 a.example:10000-20000",
		"upload-allow": "git.example gitlab.corp.example b.s3.eu.example eu-storage.example pastebin.example " +
			"hooks.chat.example x.ngrok-free.example dns.example a.example:22 site.github.io",
		"broad-allow upload-allow": "* *:443 a.example:* *.github.io **.amazonaws.com",
	} {
		for text := range strings.FieldsSeq(rules) {
			r, err := allowlist.Parse(text)
			var got []string
			for _, f := range Allow(r, spec.Problem{}) {
				got = append(got, f.Rule)
			}
			if err != nil || strings.Join(got, " ") != want {
				t.Errorf("%s: got %q, want %q (%v)", text, got, want, err)
			}
		}
	}
}
