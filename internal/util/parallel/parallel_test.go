package parallel

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestTryKeepsToItsLimitAndGoesOnAfterAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		begun := time.Now()
		err := Try(2, []string{"a", "b", "c", "d", "e"}, func(item string) error {
			time.Sleep(time.Second)
			return errors.New(item)
		})
		if took := time.Since(begun); took != 3*time.Second || fmt.Sprint(err) != "a\nb\nc\nd\ne" {
			t.Errorf("took %s, and got %q", took, err)
		}
	})
}
