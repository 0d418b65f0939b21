package health

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"paddock/internal/guest/client"
	"paddock/internal/run/fault"
	"paddock/spec"
)

// A slowService passes its check from a certain time on. Until then a check exits with code 1, or fails with err.
type slowService struct {
	Box
	ready time.Time
	err   error
}

func (s slowService) Exec(context.Context, client.Command) (*client.Result, error) {
	if time.Now().Before(s.ready) {
		return &client.Result{ExitCode: 1}, s.err
	}
	return new(client.Result), nil
}

// The times are on the simulated clock.
func TestWait(t *testing.T) {
	lost := fault.Errorf("lost")
	for name, c := range map[string]struct {
		readyAfter time.Duration
		err        error
		passes     bool
		returns    time.Duration // at the earliest, and at most a twentieth later
	}{
		"ready long before Docker would look": {2 * time.Second, nil, true, 2 * time.Second},
		"checks that time out":                {2 * time.Second, new(fault.TimeoutError), true, 2 * time.Second},
		"a guest that is lost":                {2 * time.Second, client.ErrGuestLost, true, 2 * time.Second},
		"never ready":                         {time.Hour, nil, false, defaultRetries * defaultInterval},
		"a fault":                             {time.Hour, lost, false, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				begun := time.Now()
				check := Merge(nil, &spec.Health{Command: []string{"a"}})
				err := Wait(t.Context(), slowService{ready: begun.Add(c.readyAfter), err: c.err}, check)
				if (err == nil) != c.passes || errors.Is(err, lost) != errors.Is(c.err, lost) {
					t.Errorf("got %v", err)
				}
				if took := time.Since(begun); took < c.returns || took > c.returns+c.returns/20 {
					t.Errorf("it returned after %s, want about %s", took, c.returns)
				}
			})
		})
	}
}

func TestASpecCanDisableItsImagesCheck(t *testing.T) {
	image := &spec.Health{Command: []string{"a"}, Retries: 7}
	if got := Merge(&spec.Health{Disabled: true}, image); got != nil {
		t.Errorf("disabled: got %+v", got)
	}
	if got := Merge(&spec.Health{Interval: time.Second}, image); got == nil || got.Interval != time.Second || got.Retries != 7 {
		t.Errorf("adjusted: got %+v", got)
	}
}
