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
	// Strict keeps the first image of a build even if its files change. It also makes it an
	// error when an image has been removed and its source has changed since.
	Strict bool

	entries sync.Map // of *entry, by key

	mu       sync.Mutex
	releases []func()
}

type entry struct {
	lock    chan struct{} // guards the fields below; a channel, so that the wait for it can be cancelled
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

// OnClose registers a function for Close to call.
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
	found, _ := set.entries.LoadOrStore(from.Key, &entry{lock: make(chan struct{}, 1)})
	e := found.(*entry)
	select {
	case e.lock <- struct{}{}:
		defer func() { <-e.lock }()
	case <-ctx.Done():
		return none, ctx.Err()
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
			from.warnIfRetagged(e.id, notify)
			return e.image.(T), nil
		}
	}

	// The version is read before the fetch, so that an edit during a build is not missed.
	edited := version() != e.version
	if known && set.Strict && edited {
		return none, lostError(from.Name, e.id)
	}
	image, id, err := from.Fetch()
	if err != nil {
		return none, err
	}
	if known && id != e.id {
		switch {
		case edited:
			warn(notify, "%s was built again, since its files changed: new sandboxes get %s, and earlier ones had %s",
				from.Name, shortID(id), shortID(e.id))
		case set.Strict && from.Version == nil:
			return none, lostError(from.Name, e.id)
		default:
			warn(notify, "%s was removed, and has been made again: new sandboxes get %s, and earlier ones had %s",
				from.Name, shortID(id), shortID(e.id))
		}
	}
	e.image = image
	e.id = id
	e.version = version()
	return image, nil
}

// warnIfRetagged warns if the source's name now stands for another image than the pinned one.
func (from Source[T]) warnIfRetagged(pinned string, notify backend.Notify) {
	if from.Current == nil {
		return
	}
	if now := from.Current(); now != "" && now != pinned {
		warn(notify, "%s is now %s, and this run keeps %s; start a new run to use the new image", from.Name, shortID(now), shortID(pinned))
	}
}

func warn(notify backend.Notify, format string, args ...any) {
	notify(backend.Notice{Kind: backend.Warning, Text: fmt.Sprintf(format, args...)})
}

func lostError(name, id string) error {
	return fmt.Errorf("%s was %s in this run, which has been removed, and its source has changed since; "+
		"put that image back, or start a new run", name, shortID(id))
}

// shortID cuts an image's id as Docker does.
func shortID(id string) string {
	_, digits, _ := strings.Cut(id, "sha256:")
	if len(digits) < 12 {
		return id
	}
	return digits[:12]
}
