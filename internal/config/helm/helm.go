// Package helm renders a user's chart, or a values file's additionalResources,
// into the objects of one sandbox.
package helm

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	commonutil "helm.sh/helm/v4/pkg/chart/common/util"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	"k8s.io/client-go/rest"

	"paddock/spec"
)

// Render renders the templates for the named release. With a config, templates can look objects up in the cluster.
func Render(ctx context.Context, c *spec.Cluster, name, namespace string, config *rest.Config) (*Release, error) {
	if c.Chart == "" && c.Resources == nil {
		return new(Release), nil
	}
	source, err := loadChart(c)
	if err != nil {
		return nil, err
	}
	values, err := copyValues(c)
	if err != nil {
		return nil, err
	}
	if err := chartutil.ProcessDependencies(source, values); err != nil {
		return nil, err
	}
	options := common.ReleaseOptions{Name: name, Namespace: namespace, Revision: 1, IsInstall: true}
	renderValues, err := commonutil.ToRenderValues(source, values, options, common.DefaultCapabilities)
	if err != nil {
		return nil, err
	}
	var renderer engine.Engine
	if config != nil {
		renderer = engine.New(config)
	}
	files, err := renderer.RenderWithContext(ctx, source, renderValues)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(files, func(name, _ string) bool { return strings.HasSuffix(name, "NOTES.txt") })
	return newRelease(files, c.Chart != "")
}

func loadChart(c *spec.Cluster) (*chart.Chart, error) {
	if c.Chart == "" {
		return chartOfTemplates(c.Resources), nil
	}
	source, err := loader.Load(c.Chart)
	if err != nil {
		return nil, fmt.Errorf("reading the chart: %w", err)
	}
	return source, nil
}

// helpers are the named templates that inspect-k8s-sandbox offers to additionalResources.
//
//go:embed helpers.tpl
var helpers []byte

// chartOfTemplates returns a chart that holds a values file's additionalResources.
func chartOfTemplates(templates []string) *chart.Chart {
	c := &chart.Chart{
		Metadata:  &chart.Metadata{APIVersion: chart.APIVersionV2, Name: "agent-env", Version: "1.0.0"},
		Templates: []*common.File{{Name: "templates/_helpers.tpl", Data: helpers}},
		Values:    map[string]any{},
	}
	for _, key := range []string{"global", "labels", "annotations", "networks", "volumes"} {
		c.Values[key] = map[string]any{}
	}
	for i, text := range templates {
		c.Templates = append(c.Templates, &common.File{Name: fmt.Sprintf("templates/item-%03d", i+1), Data: []byte(text)})
	}
	return c
}

// copyValues returns the spec's values with the types that Helm would have read, and with its labels and annotations.
func copyValues(c *spec.Cluster) (map[string]any, error) {
	values := map[string]any{}
	if c.Values != nil {
		text, err := json.Marshal(c.Values)
		if err != nil {
			return nil, err
		}
		if err := json.Unmarshal(text, &values); err != nil {
			return nil, err
		}
	}
	addEntries(values, "labels", c.Labels)
	addEntries(values, "annotations", c.Annotations)
	return values, nil
}

// addEntries adds to the map at values[key], which it creates only if there is something to add.
func addEntries(values map[string]any, key string, entries map[string]string) {
	for name, value := range entries {
		// The chart's name is among the selector's labels already, and a template may write both sets.
		if name == "app.kubernetes.io/name" {
			continue
		}
		target, _ := values[key].(map[string]any)
		if target == nil {
			target = map[string]any{}
			values[key] = target
		}
		target[name] = value
	}
}
