// Package notices passes a run's warnings and progress on to those who asked for a sandbox.
package notices

import (
	"sync"

	"paddock/backend"
)

// A Filter keeps a run from repeating an Info or a Warning. The zero value is ready for use.
type Filter struct{ said sync.Map }

// For returns what to give a backend for one request. It calls to, which may be nil, one notice at a time.
func (f *Filter) For(to backend.Notify) backend.Notify {
	var mu sync.Mutex
	return func(n backend.Notice) {
		if to == nil || f.repeats(n) {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		to(n)
	}
}

func (f *Filter) repeats(n backend.Notice) bool {
	if n.Kind != backend.Info && n.Kind != backend.Warning {
		return false
	}
	_, said := f.said.LoadOrStore(n.Text, true)
	return said
}

// Waiting returns a function that gives notify the reason for a wait.
func Waiting(notify backend.Notify) func(reason string) {
	return func(reason string) { notify(backend.Notice{Kind: backend.Waiting, Text: reason}) }
}
