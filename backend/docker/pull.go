package docker

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"

	"github.com/containerd/errdefs"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/moby/moby/api/types/registry"
	"github.com/moby/moby/client"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"paddock/backend"
)

// pull has the engine pull an image, and reports the progress of all layers together.
func (c *connection) pull(ctx context.Context, image string, wanted *oci.Platform, notify backend.Notify) error {
	auth, err := registryAuth(ctx, image)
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

	type layerProgress struct{ done, total int64 }
	layers := map[string]layerProgress{}
	for message, err := range response.JSONMessages(ctx) {
		if err != nil {
			return err
		}
		if message.Error != nil {
			return errors.New(message.Error.Message)
		}
		if message.Progress == nil || message.Status != "Downloading" {
			continue
		}
		before := layers[message.ID]
		now := layerProgress{done: message.Progress.Current, total: cmp.Or(message.Progress.Total, message.Progress.Current)}
		layers[message.ID] = now
		progress.Done += now.done - before.done
		progress.Total += now.total - before.total
		notify(progress)
	}
	return nil
}

// registryRefusal matches a registry's refusals, most of which an engine passes on as plain text.
var registryRefusal = regexp.MustCompile(`(?i)manifest unknown|not found|unauthorized|denied|no basic auth|no matching manifest`)

// refusedByRegistry reports whether a pull failed because the registry lacks the image or denies access to it.
func refusedByRegistry(err error) bool {
	return errdefs.IsNotFound(err) || registryRefusal.MatchString(err.Error())
}

// registryAuth gets the credentials for an image from the user's Docker configuration
// and its helpers, and encodes them as the engine expects.
func registryAuth(ctx context.Context, image string) (string, error) {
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
		Username:      found.Username,
		Password:      found.Password,
		IdentityToken: found.IdentityToken,
		RegistryToken: found.RegistryToken,
	})
	return base64.URLEncoding.EncodeToString(data), err
}
