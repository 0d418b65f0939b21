//go:build linux || windows

package daemon

import (
	"errors"
	"io"
	"testing"
	"testing/synctest"
)

type resource struct{ closed bool }

func (r *resource) Close() error {
	r.closed = true
	return nil
}

func TestAnIDIsCreatedAtMostOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRegistry()
		created := 0
		get := func(id uint64) (*resource, error) {
			return getOrCreate(r, id, func() (*resource, error) {
				created++
				return new(resource), nil
			})
		}
		first, _ := get(3)
		if again, err := get(3); err != nil || again != first {
			t.Errorf("a repeat got %p, %v; want %p", again, err, first)
		}
		if _, err := getOrCreate(r, 3, func() (*file, error) { return nil, io.EOF }); !errors.Is(err, errUnknownID) {
			t.Errorf("using the id as another kind gave %v", err)
		}
		// The ids 1 and 2 are released before their requests arrive.
		for _, id := range []uint64{3, 1, 2} {
			r.release(id)
			if _, err := get(id); !errors.Is(err, errUnknownID) {
				t.Errorf("the released id %d gave %v", id, err)
			}
		}
		synctest.Wait()
		if created != 1 || !first.closed {
			t.Errorf("%d were created, and the first is closed: %t", created, first.closed)
		}
		if kept := len(r.entries) + len(r.usedAbove); kept != 0 {
			t.Errorf("%d records are kept for released ids", kept)
		}
	})
}
