// Package pin remembers which image each name and each build stands for in a
// run, so that a run never changes an image without saying so.
package pin

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"paddock/backend"
)

// A Set holds the images of one run. The zero value is ready for use.
type Set struct {
	// Strict keeps the first image of a build although its files change, and makes it
	// an error if an image is lost and only one from other sources can be had.
	Strict bool

	entries sync.Map // of *entry, by key

	mu       sync.Mutex
	releases []func()
}

type entry struct {
	turn    chan struct{} // held by the caller that uses the fields below
	image   any           // nil until one has been fetched
	id      string
	version string
}

type contextKey struct{}

// With returns a context that carries the set to a backend's Prepare.
func With(ctx context.Context, set *Set) context.Context {
	return context.WithValue(ctx, contextKey{}, set)
}

// From returns the context's set, or else an empty one.
func From(ctx context.Context) *Set {
	if set, ok := ctx.Value(contextKey{}).(*Set); ok {
		return set
	}
	return new(Set)
}

// OnClose has Close call release.
func (s *Set) OnClose(release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.releases = append(s.releases, release)
}

// Close frees what backends keep for the run's images.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, release := range s.releases {
		release()
	}
	s.releases = nil
}

// A Source says how one backend gets one image.
type Source[T any] struct {
	// Key is the same for requests that ask a backend for the same name or build.
	Key string
	// Name is what messages call the image.
	Name string
	// Fetch finds, pulls or builds the image, and also returns its id.
	Fetch func() (image T, id string, err error)
	// Present reports whether an image that was fetched earlier can still be used.
	Present func(T) (bool, error)
	// Version is set for a build. Its result changes whenever the build's inputs do.
	Version func() string
	// Current is set for a name. It returns the id that the name has now, or "" if that is unknown.
	Current func() string
}

// Get returns the image of a source for the run whose set the context carries.
//
// A name keeps its first image. A build is repeated when its inputs have changed,
// unless the set is strict. An image that has been removed is fetched again.
func Get[T any](ctx context.Context, from Source[T], notify backend.Notify) (T, error) {
	var none T
	set := From(ctx)
	found, _ := set.entries.LoadOrStore(from.Key, &entry{turn: make(chan struct{}, 1)})
	e := found.(*entry)
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-ctx.Done():
		return none, ctx.Err()
	}
	warn := func(format string, args ...any) {
		notify(backend.Notice{Kind: backend.Warning, Text: fmt.Sprintf(format, args...)})
	}
	version := sync.OnceValue(func() string {
		if from.Version == nil {
			return ""
		}
		return from.Version()
	})

	known := e.image != nil
	if known && (set.Strict || version() == e.version) {
		present, err := from.Present(e.image.(T))
		if err != nil {
			return none, err
		}
		if present {
			if from.Current != nil {
				if now := from.Current(); now != "" && now != e.id {
					warn("%s is now %s, and this run keeps %s; start a new run to use the new image", from.Name, short(now), short(e.id))
				}
			}
			return e.image.(T), nil
		}
	}

	// The version is read before the fetch, so that an edit during a build is not missed.
	edited := version() != e.version
	if known && set.Strict && edited {
		return none, lost(from.Name, e.id)
	}
	image, id, err := from.Fetch()
	if err != nil {
		return none, err
	}
	if known && id != e.id {
		switch {
		case edited:
			warn("%s was built again, since its files changed: new sandboxes get %s, and earlier ones had %s",
				from.Name, short(id), short(e.id))
		case set.Strict && from.Version == nil:
			return none, lost(from.Name, e.id)
		default:
			warn("%s was removed, and has been made again: new sandboxes get %s, and earlier ones had %s",
				from.Name, short(id), short(e.id))
		}
	}
	e.image, e.id, e.version = image, id, version()
	return image, nil
}

func lost(name, id string) error {
	return fmt.Errorf("%s was %s in this run, which has been removed, and its source has changed since; "+
		"put that image back, or start a new run", name, short(id))
}

// short cuts an image's id as Docker does.
func short(id string) string {
	_, digits, _ := strings.Cut(id, "sha256:")
	if len(digits) < 12 {
		return id
	}
	return digits[:12]
}
