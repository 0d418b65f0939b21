package helm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	release "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// A Release is what the templates make for one sandbox.
type Release struct {
	// Pods are a chart's sandbox pods, by service. They replace the objects that would have created them.
	Pods map[string]*core.Pod
	// Objects are the others, in Helm's order of installation.
	Objects []*unstructured.Unstructured
	// PreInstall and PostInstall are the hooks, in the order in which they run.
	PreInstall, PostInstall []*unstructured.Unstructured
}

// allObjects returns everything but the sandbox pods.
func (r *Release) allObjects() []*unstructured.Unstructured {
	return slices.Concat(r.PreInstall, r.Objects, r.PostInstall)
}

// newRelease parses and sorts rendered files. Only a user's own chart has sandbox pods.
func newRelease(files map[string]string, hasSandboxPods bool) (*Release, error) {
	hooks, manifests, err := releaseutil.SortManifests(files, nil, releaseutil.InstallOrder)
	if err != nil {
		return nil, err
	}
	r := &Release{Pods: map[string]*core.Pod{}}
	for _, m := range manifests {
		object, err := parseObject(m.Name, m.Content)
		if err != nil {
			return nil, err
		}
		if object == nil {
			continue
		}
		if hasSandboxPods {
			added, err := r.addSandboxPod(object)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", m.Name, err)
			}
			if added {
				continue
			}
		}
		r.Objects = append(r.Objects, object)
	}
	if err := r.addHooks(hooks); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *Release) addHooks(hooks []*release.Hook) error {
	slices.SortStableFunc(hooks, func(a, b *release.Hook) int { return cmp.Or(a.Weight-b.Weight, strings.Compare(a.Name, b.Name)) })
	for _, h := range hooks {
		object, err := parseObject(h.Path, h.Manifest)
		switch {
		case err != nil:
			return err
		case slices.Contains(h.Events, release.HookPreDelete), slices.Contains(h.Events, release.HookPostDelete):
			return fmt.Errorf("%s: a delete hook would not run when a lease runs out; "+
				"remove it, since all of a sandbox's objects go with it", h.Path)
		case slices.Contains(h.Events, release.HookPreInstall):
			r.PreInstall = append(r.PreInstall, object)
		case slices.Contains(h.Events, release.HookPostInstall):
			r.PostInstall = append(r.PostInstall, object)
		}
	}
	return nil
}

// parseObject returns nil for an empty document.
func parseObject(file, text string) (*unstructured.Unstructured, error) {
	converted, err := yaml.YAMLToJSON([]byte(text))
	if string(converted) == "null" {
		return nil, nil
	}
	object := new(unstructured.Unstructured)
	if err == nil {
		err = object.UnmarshalJSON(converted)
	}
	if err != nil || object.GetAPIVersion() == "" || object.GetName() == "" {
		return nil, fmt.Errorf("%s: this is not a Kubernetes object; give it apiVersion, kind and metadata.name", file)
	}
	return object, nil
}
