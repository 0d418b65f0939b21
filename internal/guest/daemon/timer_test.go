//go:build linux || windows

package daemon

import (
	"testing"
	"time"

	"paddock/internal/guest/wire"
)

func TestATimeoutLeavesOutAFreeze(t *testing.T) {
	const timeout = 30 * time.Second
	for name, c := range map[string]struct {
		gap, want time.Duration
		sigcont   bool
	}{
		"no gap":                   {want: timeout},
		"a short delay":            {gap: longGap / 2, want: timeout},
		"frozen":                   {gap: 35 * time.Second, want: timeout + 35*time.Second},
		"frozen beyond the credit": {gap: 100 * time.Second, want: timeout + wire.MaxFrozenTime},
		"stopped by the agent":     {gap: 20 * time.Second, want: timeout, sigcont: true},
	} {
		var clock time.Duration
		steps := 0
		awaitRunning(timeout, func(d time.Duration) (time.Duration, bool) {
			steps++
			if steps == 5 {
				d += c.gap
			}
			if steps == 6 && c.sigcont {
				resumes.Add(1)
			}
			clock += d
			return d, true
		})
		if (clock - c.want).Abs() > timerStep {
			t.Errorf("%s: expired after %s, want %s", name, clock, c.want)
		}
	}
}
