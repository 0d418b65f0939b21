//go:build linux

package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"

	"paddock/backend"
	"paddock/internal/image/build"
	"paddock/internal/image/pin"
	"paddock/internal/image/store"
	"paddock/spec"
)

// Claims says that only this backend has the image made of the machine's /usr.
func (e *embedded) Claims(s *spec.Spec) bool {
	return slices.ContainsFunc(s.Boxes, func(b spec.Box) bool { return store.IsHost(b.Image) })
}

// image returns the image that a box has in this run.
func (e *embedded) image(ctx context.Context, s *spec.Spec, b *spec.Box, notify backend.Notify) (*store.Image, error) {
	held, err := pin.Get(ctx, e.imageSource(ctx, s, build.Origin(s, b), notify), notify)
	if err == nil {
		return held.Image, nil
	}
	const fix = `check the name, or add the image with "paddock image load"`
	if _, refused := errors.AsType[*spec.Error](err); refused {
		return nil, err
	} else if errors.Is(err, store.ErrNotFound) {
		return nil, s.Origin.Refuse(s.Origin.Problem(b.Key("image"), "%s: %v; %s", b.Image, err, fix))
	}
	return nil, fmt.Errorf("%s: %w; %s", s.Origin.Describe(s.Origin.Problem(b.Key("image"), "cannot get %s", b.Image)), err, fix)
}

// imageSource holds each image open for the run, and puts it back if it is removed from the cache.
func (e *embedded) imageSource(ctx context.Context, s *spec.Spec, b *spec.Box, notify backend.Notify) pin.Source[*store.Held] {
	source := pin.Source[*store.Held]{
		Key:  fmt.Sprintln(e.Name(), b.Image, b.Pull),
		Name: b.Image,
		Fetch: func() (*store.Held, string, error) {
			img, err := e.fetch(ctx, s, b, notify)
			if err != nil {
				return nil, "", err
			}
			held, err := e.images.Hold(img)
			if err != nil {
				return nil, "", err
			}
			pin.From(ctx).OnClose(held.Close)
			return held, img.ID, nil
		},
		Present: func(held *store.Held) (bool, error) { return true, held.Restore(ctx) },
	}
	if b.Build != nil {
		source.Key, source.Name = fmt.Sprintln(e.Name(), build.Key(b), b.Build.Prebuilt), build.Title(b)
	}
	if b.Build != nil && !b.Build.Prebuilt {
		source.Version = func() string { return build.Builder{}.Version(ctx, b) }
	} else if b.Build == nil {
		source.Current = func() string {
			if img, err := e.images.Find(b.Image); err == nil {
				return img.ID
			}
			return ""
		}
	}
	return source
}

func (e *embedded) fetch(ctx context.Context, s *spec.Spec, b *spec.Box, notify backend.Notify) (*store.Image, error) {
	if b.Build != nil {
		return e.build(ctx, s, b, notify)
	} else if store.IsHost(b.Image) {
		return e.images.Host(ctx)
	}
	img, err := e.images.Find(b.Image)
	switch missing := errors.Is(err, store.ErrNotFound); {
	case missing && b.Pull == spec.PullNever:
		return nil, s.Origin.Refuse(s.Origin.Problem(b.Key("image"),
			`%s: not in the cache, and the file says never to pull it; check the name, or add the image with "paddock image load"`, b.Image))
	case !missing && (err != nil || b.Pull != spec.PullAlways):
		return img, err
	}
	return e.images.Pull(ctx, b.Image, func(done, total int64) {
		notify(backend.Notice{Kind: backend.Progress, Text: "pulling " + b.Image, Done: done, Total: cmp.Or(total, done)})
	})
}

// build has Docker build the image, and copies it to the cache unless it is there.
func (e *embedded) build(ctx context.Context, s *spec.Spec, b *spec.Box, notify backend.Notify) (*store.Image, error) {
	tag := build.Tag(b)
	cached, err := e.images.Find(tag)
	if b.Build.Prebuilt && errors.Is(err, store.ErrNotFound) {
		return nil, s.Origin.Refuse(s.Origin.Problem(b.Key("build"),
			`the cache has no image %s; add it with "paddock image load", or run once without --sandbox-prebuilt`, tag))
	} else if b.Build.Prebuilt {
		return cached, err
	}
	id, err := build.Builder{}.Image(ctx, s, b, notify)
	if err != nil || cached != nil && cached.ID == id {
		return cached, err
	}
	notify(backend.Notice{Kind: backend.Progress, Text: "copying " + tag + " from Docker"})
	save := exec.CommandContext(ctx, "docker", "save", id)
	archive, err := save.StdoutPipe()
	if err == nil {
		err = save.Start()
	}
	if err != nil {
		return nil, err
	}
	_, err = e.images.Load(ctx, archive, tag)
	archive.Close()
	if _ = save.Wait(); err != nil {
		return nil, err
	}
	return e.images.Find(tag)
}
