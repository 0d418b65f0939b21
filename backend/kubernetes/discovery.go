package kubernetes

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// A kindError says that a manifest cannot be part of a sandbox in this cluster.
type kindError struct{ error }

// discover returns the resources of an API version. There are none if the cluster lacks that version.
func (c *cluster) discover(ctx context.Context, apiVersion string) ([]meta.APIResource, error) {
	return c.apiResources.Get(ctx, apiVersion, func() ([]meta.APIResource, error) {
		var list meta.APIResourceList
		err := c.read(ctx, c.client.Get().AbsPath(apiPath(apiVersion)), &list)
		if apierrors.IsNotFound(err) {
			return nil, nil
		}
		return list.APIResources, err
	})
}

// collectionOf finds the collection for a manifest of any kind.
func (c *cluster) collectionOf(ctx context.Context, m *unstructured.Unstructured) (string, error) {
	apiVersion := m.GetAPIVersion()
	resources, err := c.discover(ctx, apiVersion)
	if err != nil {
		return "", err
	}
	for _, r := range resources {
		isSubresource := strings.Contains(r.Name, "/")
		if r.Kind != m.GetKind() || isSubresource {
			continue
		}
		if !r.Namespaced || (m.GetNamespace() != "" && m.GetNamespace() != c.namespace) {
			return "", kindError{fmt.Errorf("%s %s is outside namespace %s, so it could not be removed with its run; create it beforehand",
				r.Kind, m.GetName(), c.namespace)}
		}
		return c.collection(apiVersion, r.Name), nil
	}
	fix := "install what provides it, or remove the object"
	if strings.HasPrefix(apiVersion, "cilium.io/") {
		fix = "the cluster has no Cilium, so write it as a NetworkPolicy"
	}
	return "", kindError{fmt.Errorf("the cluster has no kind %s in %s; %s", m.GetKind(), apiVersion, fix)}
}
