package passwd

import "testing"

func TestResolve(t *testing.T) {
	passwd := []byte("broken\nroot:x:0:0::/root:/bin/sh\nagent:x:1000:1001::/home/agent:/bin/sh\r\n")
	group := []byte("sudo:x:27:other,agent\nagent:x:1001:\naudio:x:29:\n")
	for _, c := range []struct {
		name, key, home string
		extra           []string
	}{
		{name: "", key: "0:0,0", home: "/root"},
		{name: "agent", key: "1000:1001,27,1001", home: "/home/agent"},
		{name: "1000", key: "1000:1001,27,1001", home: "/home/agent"},
		{name: "agent:audio", key: "1000:29,29", home: "/home/agent"},
		{name: "77", key: "77:0,0", home: "/"},
		{name: "77:78", extra: []string{"audio", "5"}, key: "77:78,5,29,78", home: "/"},
		{name: "missing"},
		{name: "agent:missing"},
		{name: "4294967295"},
		{name: "-1"},
	} {
		u, err := Resolve(c.name, c.extra, passwd, group)
		if c.key == "" {
			if err == nil {
				t.Errorf("Resolve(%q) = %s, want an error", c.name, u.Key())
			}
		} else if err != nil || u.Key() != c.key || u.Home != c.home {
			t.Errorf("Resolve(%q) = %s %s, %v; want %s %s", c.name, u.Key(), u.Home, err, c.key, c.home)
		}
	}
	if u, err := Resolve("root", nil, nil, nil); err != nil || u.Key() != Root().Key() {
		t.Errorf("root without account files = %v, %v", u, err)
	}
}
