//go:build linux

package embedded

import (
	"errors"
	"testing"

	"paddock"
	"paddock/backend"
	"paddock/internal/testing/tier"
	"paddock/spec"
)

func TestAFullBoxObstructsANewGuest(t *testing.T) {
	tier.Declare(t, tier.Quick)
	s := spec.ForImage(testImage(t))
	s.Boxes[0].Limits.Processes = 100
	spy := &boxSpy{Backend: newBackend()}
	_, err := newRun(t, spy).Open(t.Context(), s, paddock.OpenOptions{Backend: "embedded"})
	must(t, err)
	b := spy.box.(*box)
	startWithLimit := func(tasks int64) error {
		must(t, b.call(t.Context(), "LimitTasks", boxRequest{Tasks: tasks}, nil))
		stream, err := b.Guest(t.Context(), &backend.User{UID: 1000, GID: 1000}, "idle")
		if err == nil {
			stream.Close()
		}
		return err
	}
	if err := startWithLimit(1); !errors.Is(err, backend.ErrObstructed) {
		t.Errorf("got %v, want an obstruction", err)
	}
	must(t, startWithLimit(1000))
}
