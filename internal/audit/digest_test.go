package audit

import (
	"testing"

	"paddock/spec"
)

func TestDigest(t *testing.T) {
	with := func(secret string, change func(*spec.Spec, *spec.Box)) string {
		s := spec.ForImage("tools:1")
		b := &s.Boxes[0]
		b.Env = map[string]string{"TOKEN": secret}
		b.Files = []spec.File{{Path: "/run/secret", Content: []byte(secret)}}
		b.Build = &spec.Build{Args: map[string]string{"TOKEN": secret}}
		b.Labels = map[string]string{"note": secret}
		container := map[string]any{"env": []any{map[string]any{"name": "A", "value": secret}}}
		s.Cluster = spec.Cluster{
			Values:    map[string]any{"db": map[string]any{"password": secret, "pin": len(secret)}},
			Labels:    map[string]string{secret: secret},
			Resources: []string{"kind: Secret\nstringData: {a: " + secret + "}"},
			Pods:      map[string]spec.Pod{"default": {Container: container}},
		}
		s.Origin.File = secret
		if change != nil {
			change(s, b)
		}
		return Digest(s)
	}
	// A release that changes this breaks the comparison of old logs with new.
	const want = "sha256:7b41e29dccb617925c77de5c75bfc90beb679d81d0bc6d231b402fe65d51dde3"
	if a, b := with("one", nil), with("another", nil); a != want || b != want {
		t.Errorf("got %s and %s", a, b)
	}
	seen := map[string]string{with("one", nil): "nothing"}
	for name, change := range map[string]func(*spec.Spec, *spec.Box){
		"image":         func(_ *spec.Spec, b *spec.Box) { b.Image = "tools:2" },
		"privileged":    func(_ *spec.Spec, b *spec.Box) { b.Security.Privileged = true },
		"a variable":    func(_ *spec.Spec, b *spec.Box) { b.Env["EMPTY"] = "" },
		"a limit":       func(_ *spec.Spec, b *spec.Box) { b.Limits.Memory = 1 << 30 },
		"a mount":       func(_ *spec.Spec, b *spec.Box) { b.Mounts = []spec.Mount{{Kind: spec.MountBind, Source: "/"}} },
		"an empty list": func(s *spec.Spec, _ *spec.Box) { s.Allow = []string{} },
		"a rule":        func(s *spec.Spec, _ *spec.Box) { s.Allow = []string{"allowed.test"} },
		"a command":     func(s *spec.Spec, _ *spec.Box) { s.Commands = [][]string{{"ls"}} },
		"a pod's false": func(s *spec.Spec, _ *spec.Box) { s.Cluster.Pods["default"].Container["stdin"] = false },
	} {
		digest := with("one", change)
		if other := seen[digest]; other != "" {
			t.Errorf("%s and %s give the same digest", name, other)
		}
		seen[digest] = name
	}
}
