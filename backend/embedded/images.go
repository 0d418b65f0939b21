//go:build linux

package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"

	"golang.org/x/sys/unix"

	"paddock/backend"
	"paddock/internal/build"
	"paddock/internal/image"
	"paddock/spec"
)

// Claims says that only this backend has the image made of the machine's /usr.
func (e *embedded) Claims(s *spec.Spec) bool {
	return slices.ContainsFunc(s.Boxes, func(b spec.Box) bool { return image.IsHost(b.Image) })
}

// image pins each image for the whole run, so that every sample gets the same one.
func (e *embedded) image(ctx context.Context, s *spec.Spec, b *spec.Box, notify backend.Notify) (*image.Image, error) {
	key := fmt.Sprintln(b.Image, b.Pull)
	if b.Build != nil {
		key = fmt.Sprintln(build.Key(b), b.Build.Prebuilt)
	}
	get := func() (*image.Image, error) { return e.fetch(ctx, s, b, notify) }
	img, err := e.pinned.Get(ctx, key, get)
	if err == nil && unix.Access(img.Root, unix.R_OK) != nil {
		img, err = get() // it has been removed since
	}
	const fix = `check the name, or add the image with "paddock image load"`
	if _, refused := errors.AsType[*spec.Error](err); err == nil || refused {
		return img, err
	} else if errors.Is(err, image.ErrNotFound) {
		return nil, s.Origin.Refuse(s.Origin.Problem(b.Key("image"), "%s: %v; %s", b.Image, err, fix))
	}
	return nil, fmt.Errorf("%s: %w; %s", s.Origin.Describe(s.Origin.Problem(b.Key("image"), "cannot get %s", b.Image)), err, fix)
}

func (e *embedded) fetch(ctx context.Context, s *spec.Spec, b *spec.Box, notify backend.Notify) (*image.Image, error) {
	if b.Build != nil {
		return e.build(ctx, s, b, notify)
	} else if image.IsHost(b.Image) {
		return e.images.Host(ctx)
	}
	img, err := e.images.Find(b.Image)
	switch missing := errors.Is(err, image.ErrNotFound); {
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
func (e *embedded) build(ctx context.Context, s *spec.Spec, b *spec.Box, notify backend.Notify) (*image.Image, error) {
	tag := build.Tag(b)
	cached, err := e.images.Find(tag)
	if b.Build.Prebuilt && errors.Is(err, image.ErrNotFound) {
		return nil, s.Origin.Refuse(s.Origin.Problem(b.Key("build"),
			`the cache has no image %s; add it with "paddock image load", or run once without --sandbox-prebuilt`, tag))
	} else if b.Build.Prebuilt {
		return cached, err
	}
	id, err := build.Image(ctx, s, b, notify)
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
