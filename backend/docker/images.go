package docker

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/moby/moby/api/types/registry"
	"github.com/moby/moby/client"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/image/build"
	"paddock/internal/image/pin"
	"paddock/spec"
)

// An imageInfo is an image on the engine.
type imageInfo struct {
	id, arch            string
	entrypoint, command []string
	env                 []string
	workDir             string
	health              *spec.Health
}

// image returns the image that a box has in this run.
func (d *docker) image(ctx context.Context, c *connection, s *spec.Spec, b *spec.Box, notify backend.Notify) (*imageInfo, error) {
	b = build.Origin(s, b)
	builder := build.Builder{Host: d.options.Host}
	source := pin.Source[*imageInfo]{
		Key:  fmt.Sprintln(d.Name(), b.Image, b.Platform, b.Pull),
		Name: b.Image,
		Fetch: func() (img *imageInfo, id string, err error) {
			if b.Build != nil {
				img, err = c.builtImage(ctx, builder, s, b, notify)
			} else {
				img, err = c.namedImage(ctx, s, b, notify)
			}
			if err != nil {
				return nil, "", err
			}
			return img, img.id, nil
		},
		Present: func(img *imageInfo) (bool, error) {
			_, err := c.ImageInspect(ctx, img.id)
			if errdefs.IsNotFound(err) {
				return false, nil
			}
			return err == nil, err
		},
	}
	if b.Build != nil {
		source.Key, source.Name = fmt.Sprintln(d.Name(), build.Key(b), b.Build.Prebuilt), build.Title(b)
	}
	if b.Build != nil && !b.Build.Prebuilt {
		source.Version = func() string { return builder.Version(ctx, b) }
	} else if b.Build == nil {
		source.Current = func() string {
			found, _ := c.ImageInspect(ctx, b.Image)
			return found.ID
		}
	}
	return pin.Get(ctx, source, notify)
}

func (c *connection) builtImage(
	ctx context.Context, builder build.Builder, s *spec.Spec, b *spec.Box, notify backend.Notify,
) (img *imageInfo, err error) {
	id := build.Tag(b)
	if !b.Build.Prebuilt {
		if id, err = builder.Image(ctx, s, b, notify); err != nil {
			return nil, err
		}
	}
	img, err = c.inspectImage(ctx, id)
	if errdefs.IsNotFound(err) {
		return nil, s.Origin.Refuse(s.Origin.Problem(b.Key("build"),
			"the engine has no image %s; run once without --sandbox-prebuilt to build it", build.Tag(b)))
	}
	return img, err
}

func (c *connection) namedImage(ctx context.Context, s *spec.Spec, b *spec.Box, notify backend.Notify) (*imageInfo, error) {
	refuse := func(format string, args ...any) error {
		return s.Origin.Refuse(s.Origin.Problem(b.Key("image"), format, args...))
	}
	img, err := c.inspectImage(ctx, b.Image)
	wanted := platform(b.Platform)
	missing := errdefs.IsNotFound(err) || err == nil && wanted != nil && wanted.Architecture != img.arch
	switch {
	case err != nil && !missing, !missing && b.Pull != spec.PullAlways:
		return img, err
	case b.Pull == spec.PullNever:
		return nil, refuse("%s: not on the engine, and the file says never to pull it; "+
			"check the name and platform, or load it with \"docker load\"", b.Image)
	}
	if err := c.pull(ctx, b.Image, wanted, notify); err != nil {
		if absent.MatchString(err.Error()) || errdefs.IsNotFound(err) {
			return nil, refuse("%s: not in its registry, or it needs \"docker login\"; check the name (%v)", b.Image, err)
		}
		return nil, fmt.Errorf("%s: %w", s.Origin.Describe(s.Origin.Problem(b.Key("image"), "cannot pull %s", b.Image)), err)
	}
	return c.inspectImage(ctx, b.Image)
}

// Engines pass on most of a registry's refusals as plain text.
var absent = regexp.MustCompile(`(?i)manifest unknown|not found|unauthorized|denied|no basic auth|no matching manifest`)

func platform(text string) *oci.Platform {
	if text == "" {
		return nil
	}
	parts := append(strings.Split(container.GoPlatform(text), "/"), "", "")
	if parts[1] == "" {
		parts[0], parts[1] = "linux", parts[0]
	}
	return &oci.Platform{OS: parts[0], Architecture: parts[1], Variant: parts[2]}
}

func (c *connection) inspectImage(ctx context.Context, name string) (*imageInfo, error) {
	found, err := c.ImageInspect(ctx, name)
	if err != nil {
		return nil, err
	}
	img := &imageInfo{id: found.ID, arch: found.Architecture}
	if config := found.Config; config != nil {
		img.entrypoint, img.command, img.env, img.workDir = config.Entrypoint, config.Cmd, config.Env, config.WorkingDir
		if h := config.Healthcheck; h != nil {
			img.health = &spec.Health{Interval: h.Interval, Timeout: h.Timeout, StartPeriod: h.StartPeriod, Retries: h.Retries}
			img.health.SetTest(h.Test)
		}
	}
	return img, nil
}

func (c *connection) pull(ctx context.Context, image string, wanted *oci.Platform, notify backend.Notify) error {
	auth, err := credentials(ctx, image)
	if err != nil {
		return fmt.Errorf("reading Docker's credentials: %w", err)
	}
	options := client.ImagePullOptions{RegistryAuth: auth}
	if wanted != nil {
		options.Platforms = []oci.Platform{*wanted}
	}
	progress := backend.Notice{Kind: backend.Progress, Text: "pulling " + image}
	notify(progress)
	response, err := c.ImagePull(ctx, image, options)
	if err != nil {
		return err
	}
	defer response.Close()
	layers := map[string][2]int64{}
	for message, err := range response.JSONMessages(ctx) {
		if err != nil {
			return err
		} else if message.Error != nil {
			return errors.New(message.Error.Message)
		} else if p := message.Progress; p != nil && message.Status == "Downloading" {
			last := layers[message.ID]
			layers[message.ID] = [2]int64{p.Current, cmp.Or(p.Total, p.Current)}
			progress.Done += p.Current - last[0]
			progress.Total += layers[message.ID][1] - last[1]
			notify(progress)
		}
	}
	return nil
}

// credentials asks the user's Docker configuration and its helpers.
func credentials(ctx context.Context, image string) (string, error) {
	ref, err := name.ParseReference(image)
	if err != nil {
		return "", err
	}
	source, err := authn.Resolve(ctx, authn.DefaultKeychain, ref.Context())
	if err != nil {
		return "", err
	}
	found, err := authn.Authorization(ctx, source)
	if err != nil {
		return "", err
	}
	data, err := json.Marshal(registry.AuthConfig{
		Username: found.Username, Password: found.Password, IdentityToken: found.IdentityToken, RegistryToken: found.RegistryToken,
	})
	return base64.URLEncoding.EncodeToString(data), err
}
