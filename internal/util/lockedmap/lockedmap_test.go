package lockedmap

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

func TestMap(t *testing.T) {
	var m Map[string, int]
	if m.Get("a") != 0 || m.Remove("a") != 0 || m.Len() != 0 || len(m.Values()) != 0 {
		t.Error("the zero value is not empty")
	}
	m.Set("a", 1)
	m.Set("b", 2)
	m.Set("b", 3)
	if values := slices.Sorted(slices.Values(m.Values())); !slices.Equal(values, []int{1, 3}) {
		t.Errorf("got the values %v", values)
	}
	if removed := m.Remove("a"); removed != 1 || m.Len() != 1 || m.Get("b") != 3 {
		t.Errorf("removed %d, and %v is left", removed, m.Values())
	}
}

func TestGetOrAddCreatesOnce(t *testing.T) {
	var m Map[string, int64]
	var created atomic.Int64
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			if got := m.GetOrAdd("key", func() int64 { return created.Add(1) }); got != 1 {
				t.Errorf("got the result of call %d", got)
			}
		})
	}
	callers.Wait()
}
