package channel

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestABusyMachineExcusesSilenceForAWhile(t *testing.T) {
	for _, c := range []struct {
		starved bool
		silence time.Duration
		want    error
	}{{false, 3 * time.Minute, ErrLost}, {true, 3 * time.Minute, nil}, {true, famine + time.Minute, ErrLost}} {
		synctest.Test(t, func(t *testing.T) {
			answers := time.Now().Add(c.silence)
			err := Runtime{Starved: func() bool { return c.starved }}.retry(t.Context(), 0, func(ctx context.Context, _ time.Time) error {
				select {
				case <-time.After(time.Until(answers)):
					return nil
				case <-ctx.Done():
					return errOverdue
				}
			})
			if !errors.Is(err, c.want) {
				t.Errorf("%+v: got %v", c, err)
			}
		})
	}
}
