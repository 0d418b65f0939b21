package topology

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"paddock/spec"
	"paddock/spec/compose"
)

func load(t *testing.T, text string) *spec.Spec {
	s, err := compose.Load(t.Context(), compose.Source{Path: "c.yaml", Dir: t.TempDir(), Content: []byte(text)})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

const (
	one     = "services: {default: {image: i}}\n"
	offline = "services: {default: {image: i, network_mode: none}}\n"
	two     = "services: {default: {image: i}, web: {image: i}}\n"
	sealed  = "networks: {default: {internal: true}}\n"
	list    = "x-paddock: {allow: [a.test]}\n"
)

func TestWhoGetsOut(t *testing.T) {
	for _, c := range []struct {
		text    string
		options Options
		want    string
	}{
		{one, Options{}, "open"},
		{one + list, Options{}, "default[a.test]"},
		{one + "x-paddock: {allow: }", Options{}, "default[]"},
		{two + list, Options{}, "default[a.test] web[a.test]"},
		{two + sealed + list, Options{}, "default[a.test]"},
		{"services: {default: {image: i}, web: {image: i, x-paddock: {allow: [b.test]}}}", Options{}, "web[b.test]"},
		{"services: {default: {image: i}, web: {image: i, x-paddock: {allow: []}}}\n" + list, Options{}, "default[a.test] web[]"},
		{"services: {default: {image: i, network_mode: 'service:web'}, web: {image: i}}\n" + sealed + list, Options{}, "web[a.test]"},
		{offline + "x-paddock: {allow: []}", Options{}, ""},
		{one + sealed + "x-paddock: {setup_allow: [a.test]}", Options{}, "default[]"},
		{one + "x-k8s: {allow_domains: [a.test, '*.b.test']}", Options{}, "default[a.test *.b.test]"},
		{one + "x-inspect_k8s_sandbox: {allow_domains: []}", Options{}, "default[]"},
		{one + "x-inspect_k8s_sandbox: {allow_entities: [world]}", Options{}, "default[*:* *:*/udp]"},
		{one + sealed + "x-inspect_k8s_sandbox: {allow_domains: ['*']}", Options{}, ""},
		{one + list + "x-k8s: {allow_domains: [b.test]}", Options{}, "default[a.test]"},
		{one, Options{Level: 1}, "default[]"},
		{one + list, Options{Level: 2}, ""},
		{one, Options{Learn: true}, "default[*:* *:*/udp]"},
		{offline, Options{Learn: true}, ""},
	} {
		s := load(t, c.text)
		before := fmt.Sprintf("%+v", s)
		p, problems := Build(s, c.options)
		var got []string
		for _, b := range p.Spec.Boxes {
			if rules, has := p.Rules[b.Name]; p.Spec.Online(&b) {
				got = append(got, "open")
			} else if has {
				got = append(got, fmt.Sprint(b.Name, rules))
			}
			for _, n := range p.Spec.Networks {
				on := slices.ContainsFunc(b.Networks, func(a spec.Attachment) bool { return a.Network == n.Name })
				if n.Exit != "" && on != (n.Exit == b.Name) {
					t.Errorf("%s: %s is on the egress network of %s: %v", c.text, b.Name, n.Exit, on)
				}
			}
		}
		problems = append(problems, s.Check()...)
		if strings.Join(got, " ") != c.want || problems != nil {
			t.Errorf("%s: got %q and %v, want %q", c.text, got, problems, c.want)
		} else if fmt.Sprintf("%+v", s) != before {
			t.Errorf("%s: the caller's spec was changed", c.text)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		text    string
		options Options
		want    string
	}{
		{
			one + "x-paddock:\n  allow:\n    - a.test\n    - https://b.test/x\n", Options{},
			`c.yaml:5: x-paddock.allow: "https://b.test/x": a rule names a host, without a scheme or path; write "b.test"`,
		},
		{
			one + "x-paddock:\n  allow:\n    - a.test\n    - b.test: 22\n", Options{},
			"c.yaml:5: x-paddock.allow: map[b.test:22] is not text",
		},
		{one + "x-paddock: {allow: a.test}", Options{}, "must be a list"},
		{one + "x-paddock: [allow]", Options{}, "must hold keys"},
		{one + "x-paddock: {allow: ['${UNSET}']}", Options{}, "not a host name"},
		{one + "x-paddock: {setup_allow: [10.0.0.0/8]}", Options{}, "PADDOCK_ALLOW_PRIVATE=10.0.0.0/8"},
		{one + "x-k8s:\n  allow_domains:\n    - '*.com'\n", Options{}, "c.yaml:4: x-k8s.allow_domains"},
		{one + "x-k8s: {allow_entities: [kube-apiserver]}", Options{}, "part of a cluster"},
		{one + "x-inspect-k8s-sandbox: {allow_domains: []}", Options{}, "is spelt x-inspect_k8s_sandbox"},
		{one + "x-k8s: {allow_cidr: []}", Options{}, "does not know"},
		{one + "x-k8s: {}\nx-inspect_k8s_sandbox: {}", Options{}, "keep one"},
		{offline + list, Options{}, "c.yaml:1: services.default.network_mode: none leaves"},
		{offline + "x-paddock: {setup_allow: [a.test]}", Options{}, "none leaves"},
		{"services: {default: {image: i, network_mode: host}}\n" + list, Options{}, "pass by the gateway"},
		{one + "x-paddock: {allow: ['*']}", Options{Level: 1}, "is N0"},
		{one + "x-paddock: {allow: [203.0.0.0/8], setup_allow: [198.0.0.0/8]}", Options{Level: 1}, "is N0"},
		{one + "x-paddock: {setup_allow: [a.test]}", Options{Level: 2}, "during setup too"},
		{one, Options{Level: 1, Learn: true}, "required profile is N1"},
	} {
		s := load(t, c.text)
		_, problems := Build(s, c.options)
		if err := s.Origin.Refuse(append(s.Check(), problems...)...); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %q", c.text, err, c.want)
		}
	}
}

func TestALearntListLoads(t *testing.T) {
	learnt := map[string][]string{"default": {"a.test", "b.test:22"}}
	if got := load(t, one+Compose(learnt, false)).Allow; !reflect.DeepEqual(got, learnt["default"]) {
		t.Errorf("for the sandbox: %q", got)
	}
	if got := load(t, Compose(learnt, true)+"    image: i\n").Boxes[0].Allow; !reflect.DeepEqual(got, learnt["default"]) {
		t.Errorf("for a service: %q", got)
	}
}
