package daemon

import "testing"

func TestAtRest(t *testing.T) {
	ours, other := process{pid: 1, state: 'S', name: "guest"}, process{pid: 2, parent: 1, state: 'S', name: "guest"}
	command := func(state byte) process { return process{pid: 3, parent: 1, state: state, name: "bash"} }
	for name, c := range map[string]struct {
		all  []process
		want bool
	}{
		"the command sleeps":         {[]process{ours, other, command('S')}, true},
		"the command is process 1":   {[]process{{pid: 1, state: 'S', name: "bash"}}, true},
		"the command runs":           {[]process{ours, command('R')}, false},
		"the command is yet to come": {[]process{ours, other}, false},
		"the command has exited":     {[]process{ours, other, command('Z')}, false},
		"the entrypoint is to exec":  {[]process{{pid: 1, state: 'S', name: "docker-init"}, other}, false},
		"process 1 has gone":         {[]process{other}, false},
	} {
		if got := atRest(c.all, "guest"); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
