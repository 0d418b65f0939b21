// Package once remembers the results of slow work, such as a build, by key.
package once

import (
	"context"
	"sync"
)

// A Map does the work for each key once. Callers with the same key wait for the
// first, and a failure is not remembered. The zero value is ready for use.
type Map[T any] struct{ entries sync.Map }

type entry[T any] struct {
	lock  chan struct{} // a channel, so that a caller can stop waiting for it
	value T
	done  bool
}

// Get returns the result for key, calling work if there is none yet.
func (m *Map[T]) Get(ctx context.Context, key string, work func() (T, error)) (value T, err error) {
	found, _ := m.entries.LoadOrStore(key, &entry[T]{lock: make(chan struct{}, 1)})
	e := found.(*entry[T])
	select {
	case e.lock <- struct{}{}:
		defer func() { <-e.lock }()
	case <-ctx.Done():
		return value, ctx.Err()
	}
	if !e.done {
		e.value, err = work()
		e.done = err == nil
	}
	return e.value, err
}
