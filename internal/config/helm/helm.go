// Package helm renders a user's chart, or a values file's additionalResources,
// into the objects of one sandbox.
package helm

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	commonutil "helm.sh/helm/v4/pkg/chart/common/util"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	release "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"paddock/spec"
)

// A Release is what the templates make for one sandbox.
type Release struct {
	// Pods are a chart's sandbox pods, by service. They stand for the objects that would have made them.
	Pods map[string]*core.Pod
	// Objects are the others, in Helm's order. Before and After are the hooks around them.
	Before, Objects, After []*unstructured.Unstructured
}

// helpers are the named templates that inspect-k8s-sandbox offers to additionalResources.
//
//go:embed helpers.tpl
var helpers []byte

func builtIn(c *spec.Cluster) *chart.Chart {
	made := &chart.Chart{
		Metadata:  &chart.Metadata{APIVersion: chart.APIVersionV2, Name: "agent-env", Version: "1.0.0"},
		Templates: []*common.File{{Name: "templates/_helpers.tpl", Data: helpers}},
		Values:    map[string]any{},
	}
	for _, key := range []string{"global", "labels", "annotations", "networks", "volumes"} {
		made.Values[key] = map[string]any{}
	}
	for i, text := range c.Resources {
		made.Templates = append(made.Templates, &common.File{Name: fmt.Sprintf("templates/item-%03d", i+1), Data: []byte(text)})
	}
	return made
}

// Render renders for one release. With a config, templates can look objects up.
func Render(ctx context.Context, c *spec.Cluster, name, namespace string, config *rest.Config) (*Release, error) {
	if c.Chart == "" && c.Resources == nil {
		return new(Release), nil
	}
	source, err := builtIn(c), error(nil)
	if c.Chart != "" {
		if source, err = loader.Load(c.Chart); err != nil {
			return nil, fmt.Errorf("reading the chart: %w", err)
		}
	}
	values, err := valuesOf(c)
	if err != nil {
		return nil, err
	} else if err := chartutil.ProcessDependencies(source, values); err != nil {
		return nil, err
	}
	all, err := commonutil.ToRenderValues(source, values, common.ReleaseOptions{Name: name, Namespace: namespace, Revision: 1, IsInstall: true}, common.DefaultCapabilities)
	if err != nil {
		return nil, err
	}
	var e engine.Engine
	if config != nil {
		e = engine.New(config)
	}
	files, err := e.RenderWithContext(ctx, source, all)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(files, func(name, _ string) bool { return strings.HasSuffix(name, "NOTES.txt") })
	return sortOut(files, c.Chart != "")
}

// valuesOf returns a copy, with the types that Helm would have read.
func valuesOf(c *spec.Cluster) (map[string]any, error) {
	values := map[string]any{}
	text, err := json.Marshal(c.Values)
	if err == nil && c.Values != nil {
		err = json.Unmarshal(text, &values)
	}
	for key, added := range map[string]map[string]string{"labels": c.Labels, "annotations": c.Annotations} {
		stated, _ := values[key].(map[string]any)
		if stated == nil {
			stated = map[string]any{}
		}
		for name, value := range added {
			// The chart's name is among the selector's labels, and a template may write both.
			if name != "app.kubernetes.io/name" {
				stated[name], values[key] = value, stated
			}
		}
	}
	return values, err
}

func sortOut(files map[string]string, findPods bool) (*Release, error) {
	hooks, manifests, err := releaseutil.SortManifests(files, nil, releaseutil.InstallOrder)
	if err != nil {
		return nil, err
	}
	r := &Release{Pods: map[string]*core.Pod{}}
	for _, m := range manifests {
		object, err := parse(m.Name, m.Content)
		if err != nil {
			return nil, err
		} else if object == nil {
			continue
		}
		if taken, err := r.takePod(object, findPods); err != nil {
			return nil, fmt.Errorf("%s: %w", m.Name, err)
		} else if !taken {
			r.Objects = append(r.Objects, object)
		}
	}
	slices.SortStableFunc(hooks, func(a, b *release.Hook) int { return cmp.Or(a.Weight-b.Weight, strings.Compare(a.Name, b.Name)) })
	for _, h := range hooks {
		object, err := parse(h.Path, h.Manifest)
		switch {
		case err != nil:
			return nil, err
		case slices.Contains(h.Events, release.HookPreDelete), slices.Contains(h.Events, release.HookPostDelete):
			return nil, fmt.Errorf("%s: a delete hook would not run when a lease runs out; remove it, since all of a sandbox's objects go with it", h.Path)
		case slices.Contains(h.Events, release.HookPreInstall):
			r.Before = append(r.Before, object)
		case slices.Contains(h.Events, release.HookPostInstall):
			r.After = append(r.After, object)
		}
	}
	return r, nil
}

// parse returns nil for a document that holds nothing.
func parse(file, text string) (*unstructured.Unstructured, error) {
	object := new(unstructured.Unstructured)
	converted, err := yaml.YAMLToJSON([]byte(text))
	if string(converted) == "null" {
		return nil, nil
	} else if err != nil || object.UnmarshalJSON(converted) != nil || object.GetAPIVersion() == "" || object.GetName() == "" {
		return nil, fmt.Errorf("%s: this is not a Kubernetes object; give it apiVersion, kind and metadata.name", file)
	}
	return object, nil
}
