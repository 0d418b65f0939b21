//go:build linux || windows

package daemon

import (
	"sync/atomic"
	"time"

	"paddock/internal/guest/wire"
)

const (
	// timerStep is how often awaitRunning looks at the clock.
	timerStep = 250 * time.Millisecond
	// longGap is how late a step must be for the box to count as having been frozen.
	longGap = time.Second
)

// resumes counts the times that the guest was sent SIGCONT. A gap that ends with
// that signal is not a freeze of the box: a process in the box had stopped the guest.
var resumes atomic.Int64

// afterRunning calls expired once the box has run for d, unless stop is called first.
// The function stop may be called only once.
func afterRunning(d time.Duration, expired func()) (stop func()) {
	stopped := make(chan struct{})
	last := time.Now()
	sleep := func(d time.Duration) (time.Duration, bool) {
		select {
		case <-stopped:
			return 0, false
		case <-time.After(d):
		}
		before := last
		last = time.Now()
		return last.Sub(before), true
	}
	go func() {
		if awaitRunning(d, sleep) {
			expired()
		}
	}()
	return func() { close(stopped) }
}

// awaitRunning returns true once the box has run for the time left. It leaves out long
// gaps, as when the box is paused from outside, up to a total of wire.MaxFrozenTime.
// The function sleep waits and returns how long that really took, or false to give up.
func awaitRunning(left time.Duration, sleep func(time.Duration) (time.Duration, bool)) bool {
	credit := wire.MaxFrozenTime
	for left > 0 {
		step := min(left, timerStep)
		resumesBefore := resumes.Load()
		slept, ok := sleep(step)
		if ok && slept-step > longGap {
			// A SIGCONT may be counted a moment after the guest runs again.
			var more time.Duration
			more, ok = sleep(timerStep)
			if resumes.Load() == resumesBefore {
				frozen := min(slept+more-timerStep, credit)
				credit -= frozen
				left += frozen
			}
			slept += more
		}
		if !ok {
			return false
		}
		left -= slept
	}
	return true
}
