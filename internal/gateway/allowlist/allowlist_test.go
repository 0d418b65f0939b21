package allowlist

import (
	"net/netip"
	"regexp"
	"strings"
	"testing"
)

func TestSpellings(t *testing.T) {
	for text, want := range map[string]string{
		"Allowed.TEST.":              "allowed.test",
		"bücher.example":             "xn--bcher-kva.example",
		"*.BÜCHER.example.:22/TCP":   "*.xn--bcher-kva.example:22",
		"例え。テスト":                     "xn--r8jz45g.xn--zckzah",
		"faß.example":                "xn--fa-hia.example",
		"r3---sn.packages.example":   "r3---sn.packages.example",
		"_srv.allowed.test":          "_srv.allowed.test",
		"mirror":                     "mirror",
		"203.0.113.7/32":             "203.0.113.7",
		"203.0.113.0/24:1-65535/udp": "203.0.113.0/24:*/udp",
		"*":                          "*",
		"**.allowed.test:80-90":      "**.allowed.test:80-90",
	} {
		if r, err := Parse(text); err != nil || r.String() != want {
			t.Errorf("%q: got %q, %v, want %q", text, r, err, want)
		}
	}
}

func TestBadRulesSayWhatToWrite(t *testing.T) {
	for text, want := range map[string]string{
		"https://allowed.test/simple":     `write "allowed.test"`,
		"http://allowed.test:8080":        `write "allowed.test:8080"`,
		"allowed.test/simple":             `write "allowed.test"`,
		"ssh://git@allowed.test/r":        `write "allowed.test:22"`,
		"allowed.test:81/x":               `write "allowed.test:81"`,
		".allowed.test":                   `write "**.allowed.test"`,
		"*.com":                           "anyone can",
		"*.co.uk":                         "anyone can",
		"**.test":                         "anyone can",
		"allowed.*":                       "anyone can",
		"*allowed.test":                   "anyone can",
		"*.":                              "anyone can",
		"a.**.allowed.test":               "first label",
		"203.0.113.0/33":                  "203.0.113.0/24",
		"203.0.113":                       "not an IPv4",
		"203.0.113.9/24":                  "write 203.0.113.0/24",
		"010.0.0.1":                       "not an IPv4",
		"0x7f.0x1":                        "not a host name",
		"allowed.test:0":                  "1 to 65535",
		"allowed.test:65536":              "1 to 65535",
		"allowed.test:":                   "1 to 65535",
		"allowed.test:9-8":                "1 to 65535",
		"203.0.113.10:53/udp":             "answers port 53",
		"[2001:db8::1]:80":                "only IPv4",
		"2001:db8::/32":                   "only IPv4",
		"a.test,b.test":                   "item of its own",
		"allowed.test\x00.other.test":     "control",
		"allowed.test\n":                  "control",
		"":                                "not a host name",
		"a..test":                         "not a host name",
		"git@allowed.test":                "not a host name",
		"a[b].allowed.test":               "not a host name",
		strings.Repeat("a", 64) + ".test": "not a host name",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q in it", text, err, want)
		}
	}
}

func target(text string) Target {
	r, _ := Parse(text)
	return Target{Name: r.pattern, Address: r.prefix.Addr(), Port: r.low, UDP: r.udp}
}

func TestMatching(t *testing.T) {
	for _, c := range []struct{ rule, permits, denies string }{
		{
			"allowed.test",
			"allowed.test:80 allowed.test:443",
			"allowed.test:22 allowed.test:443/udp a.allowed.test:80 notallowed.test:80 allowed.test.other.test:80 203.0.113.10:80",
		},
		{"*.allowed.test", "a.allowed.test:80", "allowed.test:80 a.b.allowed.test:80 aallowed.test:80"},
		{"**.allowed.test", "a.allowed.test:80 a.b.allowed.test:80", "allowed.test:80 a.ballowed.test:80"},
		{
			"eu-*.cdn.allowed.test:22",
			"eu-1.cdn.allowed.test:22",
			"us-1.cdn.allowed.test:22 eu-1.x.cdn.allowed.test:22 eu-1.cdn.allowed.test:80",
		},
		{
			"203.0.113.0/24:8000-8100",
			"203.0.113.9:8000 203.0.113.9:8100",
			"203.0.114.9:8000 203.0.113.9:7999 203.0.113.9:8101 allowed.test:8000",
		},
		{"allowed.test:123/udp", "allowed.test:123/udp", "allowed.test:123"},
		{"*", "other.test:443 203.0.113.10:80", "other.test:22 db:80"},
	} {
		list, err := ParseList([]string{c.rule})
		if err != nil {
			t.Fatal(err)
		}
		for want, targets := range map[bool]string{true: c.permits, false: c.denies} {
			for text := range strings.FieldsSeq(targets) {
				if _, got := list.Permits(target(text)); got != want {
					t.Errorf("%s permits %s: %v", c.rule, text, got)
				} else if !target(text).Rule().Permits(target(text)) {
					t.Errorf("the rule suggested for %s does not permit it", text)
				}
			}
		}
	}
	if _, ok := List(nil).Permits(target("allowed.test:80")); ok {
		t.Error("an empty list permits something")
	}
}

func TestWideListsAreOpen(t *testing.T) {
	for rules, want := range map[string]bool{
		"*:22":                    true,
		"0.0.0.0/0":               true,
		"198.0.0.0/8 203.0.0.0/8": true,
		"203.0.0.0/8 203.0.0.0/8:22 **.allowed.test": false,
	} {
		if list, _ := ParseList(strings.Fields(rules)); list.Open() != want {
			t.Errorf("%s: open is %v", rules, !want)
		}
	}
}

func TestAddresses(t *testing.T) {
	const hidden = "127.0.0.1 127.9.9.9 169.254.169.254 100.100.100.200 168.63.129.16 0.0.0.0 0.1.2.3 224.0.0.1 255.255.255.255 " +
		":: ::1 fe80::1 fe80::1%lo ff02::1 fd00:ec2::254 ::ffff:127.0.0.1 ::127.0.0.1 " +
		"64:ff9b::7f00:1 64:ff9b:1::1 2002:7f00:1:: 2001:0:1::1 203.0.113.1 64:ff9b::cb00:7101 10.213.0.2"
	const inside = "10.20.0.5 172.16.0.1 192.168.1.1 100.64.0.1 198.18.0.1 fd12::1 ::ffff:10.20.0.5 64:ff9b::a14:5"
	isLocal := func(a netip.Addr) bool { return a.String() == "203.0.113.1" || a.String() == "10.213.0.2" }
	for _, c := range []struct{ private, accepts, refuses string }{
		{"", "203.0.113.10 2001:db8::1 ::ffff:203.0.113.10 64:ff9b::cb00:710a", hidden + " " + inside},
		{"mirror.test", inside, hidden},
		{"other.test", "", inside},
		{"0.0.0.0/0 ::/0", inside, hidden},
		{"10.20.0.0/16", "10.20.0.5", "10.21.0.5"},
		{"203.0.113.1 localhost", "203.0.113.1 127.0.0.1", "127.9.9.9"},
	} {
		p, err := ParsePrivate(strings.Fields(c.private))
		if err != nil {
			t.Fatal(err)
		}
		for want, addresses := range map[bool]string{true: c.accepts, false: c.refuses} {
			for text := range strings.FieldsSeq(addresses) {
				if err := p.Check("mirror.test", netip.MustParseAddr(text), isLocal); (err == nil) != want {
					t.Errorf("with %q listed, %s: %v", c.private, text, err)
				}
			}
		}
	}
	for _, entry := range []string{"*", "mirror.test:80", "10.0.0.1/8"} {
		if _, err := ParsePrivate([]string{entry}); err == nil {
			t.Errorf("%s was taken as a private host", entry)
		}
	}
}

// FuzzMatch holds the matcher to a regular expression built from the rule.
func FuzzMatch(f *testing.F) {
	for _, rule := range []string{
		"allowed.test", "*.allowed.test:22", "**.a*b.allowed.test/udp", "Bücher.example.", "203.0.113.0/24:*", "*",
	} {
		f.Add(rule, "x.AB.allowed.test.")
	}
	f.Fuzz(func(t *testing.T, rule, asked string) {
		r, err := Parse(rule)
		if err != nil {
			return
		}
		if again, err := Parse(r.String()); err != nil || again != r {
			t.Fatalf("%q is spelt %q, which reads as %q, %v", rule, r, again, err)
		}
		name, ok := Name(asked)
		if !ok || r.Anywhere() {
			return
		}
		expression := strings.NewReplacer("**.", `([^.]+\.)+`, "*", `[^.]*`, ".", `\.`).Replace(r.pattern)
		if want := regexp.MustCompile(`^` + expression + `$`).MatchString(name); r.Covers(name) != want {
			t.Fatalf("%q covers %q: %v", r, name, !want)
		}
	})
}
