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
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
)

// The marks on what Paddock makes.
const (
	runLabel     = "paddock/run"
	sandboxLabel = "paddock/sandbox"
	// podLabel tells a sandbox's pods apart, for its policies.
	podLabel = "paddock/pod"
	// guardedLabel puts a pod under the namespace's standing policy.
	guardedLabel = "paddock/guarded"
)

// A manifest is any Kubernetes object.
type manifest interface{ meta.Object }

// An object is a manifest, and the collection that it belongs in.
type object struct {
	manifest
	collection string
	// key is the setting to blame if the cluster refuses it.
	key string
}

func (o *object) String() string { return path.Base(o.collection) + "/" + o.GetName() }

func (c *cluster) collection(version, resource string) string {
	return path.Join(versionPath(version), "namespaces", c.namespace, resource)
}

func versionPath(version string) string {
	if strings.Contains(version, "/") {
		return "/apis/" + version
	}
	return "/api/" + version
}

// A kindError says that a manifest cannot be part of a sandbox here.
type kindError struct{ error }

// locate finds the collection for a manifest of any kind.
func (c *cluster) locate(ctx context.Context, m *unstructured.Unstructured) (string, error) {
	version := m.GetAPIVersion()
	resources, err := c.kinds.Get(ctx, version, func() ([]meta.APIResource, error) {
		var list meta.APIResourceList
		if err := c.read(ctx, c.client.Get().AbsPath(versionPath(version)), &list); !apierrors.IsNotFound(err) {
			return list.APIResources, err
		}
		return nil, nil
	})
	if err != nil {
		return "", err
	}
	for _, r := range resources {
		if r.Kind != m.GetKind() || strings.Contains(r.Name, "/") {
			continue
		} else if !r.Namespaced || m.GetNamespace() != "" && m.GetNamespace() != c.namespace {
			return "", kindError{fmt.Errorf("%s %s is outside namespace %s, so it could not be removed with its run; create it beforehand", r.Kind, m.GetName(), c.namespace)}
		}
		return c.collection(version, r.Name), nil
	}
	fix := "install what provides it, or remove the object"
	if strings.HasPrefix(version, "cilium.io/") {
		fix = "the cluster has no Cilium, so write it as a NetworkPolicy"
	}
	return "", kindError{fmt.Errorf("the cluster has no kind %s in %s; %s", m.GetKind(), version, fix)}
}

func (c *cluster) read(ctx context.Context, request *rest.Request, into any) error {
	body, err := c.send(ctx, request)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, into)
}

func (c *cluster) get(ctx context.Context, o *object, into any) error {
	return c.read(ctx, c.client.Get().AbsPath(o.collection, o.GetName()), into)
}

func (c *cluster) creation(o *object) *rest.Request {
	body, _ := json.Marshal(o.manifest)
	return c.client.Post().AbsPath(o.collection).Param("fieldValidation", "Strict").Body(body)
}

// create makes an object, and returns what the server made of it. If it is there
// with the same marks, an earlier try worked.
func (c *cluster) create(ctx context.Context, o *object) (made meta.PartialObjectMetadata, err error) {
	if err = c.read(ctx, c.creation(o), &made); !apierrors.IsAlreadyExists(err) {
		return made, err
	} else if failure := c.get(ctx, o, &made); failure != nil {
		return made, failure
	}
	for _, mark := range []string{runLabel, sandboxLabel} {
		if made.Labels[mark] != o.GetLabels()[mark] {
			return made, err
		}
	}
	return made, nil
}

// remove asks for an object's removal, and reports whether it was gone already.
func (c *cluster) remove(ctx context.Context, o *object, how meta.DeletionPropagation) (gone bool, err error) {
	_, err = c.send(ctx, c.client.Delete().AbsPath(o.collection, o.GetName()).Param("propagationPolicy", string(how)))
	if err == nil || apierrors.IsNotFound(err) {
		return err != nil, nil
	}
	return false, fmt.Errorf("%s in %s: %w", o, c, err)
}

// merged returns the maps as one, where the last has the say.
func merged(all ...map[string]string) map[string]string {
	one := map[string]string{}
	for _, m := range all {
		maps.Copy(one, m)
	}
	return one
}
