package retry

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestPausesDoubleUpToTheLimit(t *testing.T) {
	backoff := Backoff{First: 2, Max: 10}
	var got []time.Duration
	for range 5 {
		got = append(got, backoff.Next())
	}
	backoff.Reset()
	got = append(got, backoff.Next())
	if want := []time.Duration{2, 4, 8, 10, 10, 2}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAWaitEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause := errors.New("given up")
		ctx, cancel := context.WithTimeoutCause(t.Context(), 90*time.Second, cause)
		defer cancel()
		backoff := Backoff{First: time.Minute, Max: time.Hour}
		began := time.Now()
		if err := backoff.Wait(ctx); err != nil {
			t.Errorf("the first wait failed: %v", err)
		}
		if err := backoff.Wait(ctx); !errors.Is(err, cause) {
			t.Errorf("the second wait returned %v, want %v", err, cause)
		}
		if took := time.Since(began); took != 90*time.Second {
			t.Errorf("the waits took %v of simulated time, want 90s", took)
		}
	})
}
