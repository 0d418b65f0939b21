package daemon

import (
	"testing"

	"paddock/internal/guest/process"
	"paddock/internal/guest/self"
)

func TestIsIdle(t *testing.T) {
	first := func(name string) process.Info {
		return process.Info{PID: 1, Group: 1, Session: 1, State: 'S', Name: name}
	}
	command := func(state byte) process.Info {
		return process.Info{PID: 3, Parent: 1, Group: 3, Session: 1, State: state, Name: "bash"}
	}
	guest := process.Info{PID: 2, Parent: 1, Group: 2, Session: 2, State: 'S', Name: self.Name}
	entrypoint := process.Info{PID: 3, Parent: 1, Group: 3, Session: 1, State: 'S', Name: self.Name}
	orphan := process.Info{PID: 4, Parent: 1, Group: 3, Session: 1, State: 'S', Name: "sleep"}
	daemon := process.Info{PID: 5, Parent: 1, Group: 5, Session: 5, State: 'S', Name: "sleep"}
	for name, c := range map[string]struct {
		all  []process.Info
		want bool
	}{
		"the command sleeps":         {[]process.Info{first(self.Name), guest, command('S')}, true},
		"the command is process 1":   {[]process.Info{first("bash")}, true},
		"the command runs":           {[]process.Info{first(self.Name), command('R')}, false},
		"the command is yet to come": {[]process.Info{first(self.Name), guest}, false},
		"the command has exited":     {[]process.Info{first(self.Name), guest, command('Z')}, false},
		"the entrypoint is to exec":  {[]process.Info{first("docker-init"), entrypoint}, false},
		"only an orphan is left":     {[]process.Info{first(self.Name), command('Z'), orphan}, false},
		"only a daemon is left":      {[]process.Info{first(self.Name), daemon}, false},
		"process 1 has gone":         {[]process.Info{guest}, false},
	} {
		if got := isIdle(c.all); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
