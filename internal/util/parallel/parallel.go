// Package parallel does the same work on many items, a few at a time.
package parallel

import (
	"errors"
	"sync"
)

// Each calls do for every item, with at most limit calls under way.
func Each[T any](limit int, items []T, do func(int, T)) {
	var all sync.WaitGroup
	slots := make(chan struct{}, limit)
	for i, item := range items {
		slots <- struct{}{}
		all.Go(func() {
			do(i, item)
			<-slots
		})
	}
	all.Wait()
}

// Try is Each for work that can fail. It goes on after an error, and returns them all in order.
func Try[T any](limit int, items []T, do func(T) error) error {
	errs := make([]error, len(items))
	Each(limit, items, func(i int, item T) { errs[i] = do(item) })
	return errors.Join(errs...)
}
