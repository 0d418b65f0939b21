// Package boximage pins the image of a box for a run, on backends that both pull and build images.
package boximage

import (
	"context"
	"fmt"

	"paddock/backend"
	"paddock/internal/image/build"
	"paddock/internal/image/pin"
	"paddock/spec"
)

// A Source says how one backend gets the image of one box. T is the backend's handle for an image.
type Source[T any] struct {
	// Backend is the backend's name. Backends do not share pins.
	Backend string
	// Box is the box whose settings decide the image, as build.Origin returns it.
	Box *spec.Box
	// Platform is set by a backend on which one name can stand for images of several platforms.
	Platform string
	// Builder is what Fetch builds with.
	Builder build.Builder

	// Fetch finds, pulls or builds the image, and also returns its id.
	Fetch func() (image T, id string, err error)
	// Present reports whether an image that was fetched earlier can still be used.
	Present func(T) (bool, error)
	// Current returns the id that the box's image name has now, or "" if that is unknown. It is not called for a build.
	Current func() string
}

// Get returns the image that the box has in the run whose pins ctx carries.
func Get[T any](ctx context.Context, from Source[T], notify backend.Notify) (T, error) {
	b := from.Box
	source := pin.Source[T]{Fetch: from.Fetch, Present: from.Present}
	if b.Build == nil {
		source.Key = fmt.Sprintln(from.Backend, b.Image, from.Platform, b.Pull)
		source.Name = b.Image
		source.Current = from.Current
		return pin.Get(ctx, source, notify)
	}
	source.Key = fmt.Sprintln(from.Backend, build.Key(b), b.Build.Prebuilt)
	source.Name = build.Title(b)
	if !b.Build.Prebuilt {
		source.Version = func() string { return from.Builder.Version(ctx, b) }
	}
	return pin.Get(ctx, source, notify)
}
