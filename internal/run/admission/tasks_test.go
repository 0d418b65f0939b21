package admission

import (
	"runtime"
	"testing"
)

func TestFreeTasksHeedsEveryLimit(t *testing.T) {
	root := writeFiles(t, map[string]string{
		"pids/a/pids.max": "500", "pids/a/pids.current": "120", "pids/a/b/pids.max": "max",
		"unified/pids.max": "90", "unified/pids.current": "10",
	})
	for name, test := range map[string]struct {
		limits taskLimits
		want   int64
	}{
		"the kernel's":      {taskLimits{kernel: 5000, user: noLimit}, 4000},
		"a near rlimit":     {taskLimits{kernel: 5000, user: 800}, 500},
		"a distant rlimit":  {taskLimits{kernel: 5000, user: 3000}, 2000},
		"a cgroup v1 above": {taskLimits{kernel: 5000, user: noLimit, groups: findTaskGroups(root, "8:pids:/a/b\n")}, 380},
		"a cgroup v2":       {taskLimits{kernel: 5000, user: noLimit, groups: findTaskGroups(root, "0::/unified\n")}, 80},
	} {
		if got := test.limits.free(allTasks("0.10 0.20 0.30 2/1000 77\n"), func() int64 { return 300 }); got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
	if own := ownTasks(); runtime.GOOS == "linux" && own < 2 {
		t.Errorf("this user has %d tasks, although this test alone has more", own)
	}
}
