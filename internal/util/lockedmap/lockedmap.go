// Package lockedmap has a map that is safe for concurrent use. Unlike sync.Map, it
// is typed, knows its length, and lists its values as they were at one moment.
package lockedmap

import (
	"maps"
	"slices"
	"sync"
)

// A Map is a map behind a mutex. The zero value is ready for use.
type Map[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]V
}

// Set gives key a value.
func (m *Map[K, V]) Set(key K, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.setLocked(key, value)
}

func (m *Map[K, V]) setLocked(key K, value V) {
	if m.entries == nil {
		m.entries = map[K]V{}
	}
	m.entries[key] = value
}

// Get returns the value of key, or the zero value if it has none.
func (m *Map[K, V]) Get(key K) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.entries[key]
}

// GetOrAdd returns the value of key. If it has none, it gets the result of create, which is called with the map locked.
func (m *Map[K, V]) GetOrAdd(key K, create func() V) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	value, ok := m.entries[key]
	if !ok {
		value = create()
		m.setLocked(key, value)
	}
	return value
}

// Remove deletes key and returns its value, or the zero value if it had none.
func (m *Map[K, V]) Remove(key K) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	value := m.entries[key]
	delete(m.entries, key)
	return value
}

// Len counts the keys.
func (m *Map[K, V]) Len() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.entries)
}

// Values returns the values in no particular order.
func (m *Map[K, V]) Values() []V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.entries))
}
