package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// The labels on what Paddock creates.
const (
	runLabel     = "paddock/run"
	sandboxLabel = "paddock/sandbox"
	// podLabel tells a sandbox's pods apart, for its policies.
	podLabel = "paddock/pod"
	// defaultDenyLabel puts a pod under the namespace's default-deny policy.
	defaultDenyLabel = "paddock/guarded"
)

// A manifest is any Kubernetes object.
type manifest interface{ meta.Object }

// An object is a manifest, and the collection that it belongs in.
type object struct {
	manifest
	// collection is a path of the API, such as /api/v1/namespaces/evals/pods.
	collection string
	// key is the setting to blame if the cluster refuses the object.
	key string
}

// resource returns the plural name of the object's kind, such as "pods".
func (o *object) resource() string { return path.Base(o.collection) }

func (o *object) String() string { return o.resource() + "/" + o.GetName() }

func (c *cluster) collection(apiVersion, resource string) string {
	return path.Join(apiPath(apiVersion), "namespaces", c.namespace, resource)
}

func apiPath(apiVersion string) string {
	if strings.Contains(apiVersion, "/") {
		return "/apis/" + apiVersion
	}
	return "/api/" + apiVersion
}

func (c *cluster) get(ctx context.Context, o *object, into any) error {
	return c.read(ctx, c.client.Get().AbsPath(o.collection, o.GetName()), into)
}

// isGone reports whether the API server says that an object does not exist.
func (c *cluster) isGone(ctx context.Context, o *object) bool {
	return apierrors.IsNotFound(c.get(ctx, o, new(struct{})))
}

func (c *cluster) createRequest(o *object) *rest.Request {
	body, _ := json.Marshal(o.manifest)
	return c.client.Post().AbsPath(o.collection).Param("fieldValidation", "Strict").Body(body)
}

// create creates an object, and returns the metadata that the server gave it. It is
// idempotent: if the object exists with the same run and sandbox, an earlier attempt worked.
func (c *cluster) create(ctx context.Context, o *object) (created meta.PartialObjectMetadata, err error) {
	createErr := c.read(ctx, c.createRequest(o), &created)
	if !apierrors.IsAlreadyExists(createErr) {
		return created, createErr
	}
	if err := c.get(ctx, o, &created); err != nil {
		return created, err
	}
	for _, label := range []string{runLabel, sandboxLabel} {
		if created.Labels[label] != o.GetLabels()[label] {
			return created, createErr
		}
	}
	return created, nil
}

// remove asks for an object's removal, and reports whether it was gone already.
func (c *cluster) remove(ctx context.Context, o *object, propagation meta.DeletionPropagation) (gone bool, err error) {
	_, err = c.send(ctx, c.client.Delete().AbsPath(o.collection, o.GetName()).Param("propagationPolicy", string(propagation)))
	switch {
	case err == nil:
		return false, nil
	case apierrors.IsNotFound(err):
		return true, nil
	}
	return false, fmt.Errorf("%s in %s: %w", o, c, err)
}

// merged returns a new map with the entries of all. Later maps override earlier ones.
func merged(all ...map[string]string) map[string]string {
	result := map[string]string{}
	for _, m := range all {
		maps.Copy(result, m)
	}
	return result
}
