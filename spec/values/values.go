// Package values loads a values file of inspect-k8s-sandbox's built-in chart
// into a spec.
//
// Every key is carried into the spec, noted as harmless, or recorded as refused
// with its line. What only Kubernetes understands goes to Spec.Cluster.
// As under that chart, a file that allows nothing gives no way out.
package values

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"paddock/internal/config/yamlfile"
	"paddock/spec"
)

// Is reports whether a file's name marks it as a values file. The content
// cannot tell: the same lines may be a compose file, with an open network.
func Is(path string) bool {
	name := filepath.Base(path)
	return strings.HasSuffix(name, "values.yaml") || strings.HasSuffix(name, "values.yml")
}

// Load returns the spec in the file at path, which is relative to dir. An error is a *spec.Error.
func Load(dir, path string) (*spec.Spec, error) {
	s := &spec.Spec{Origin: spec.Origin{File: path, Keys: map[string]string{}}}
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	content, err := yamlfile.ReadFile(path)
	if err != nil {
		return nil, s.Origin.Refuse(spec.Problem{Message: err.Error()})
	}
	documents, err := yamlfile.Parse(content, &s.Origin, asHelmReads)
	if err != nil {
		return nil, err
	} else if len(documents) > 1 {
		return nil, s.Origin.Refuse(spec.Problem{Line: documents[1].Line, Message: "a values file has one document; remove the ---"})
	}
	var model any
	if err := decode(documents, &model); err != nil {
		return nil, s.Origin.Refuse(spec.Problem{Line: 1, Message: err.Error()})
	}
	t := translator{Spec: s}
	t.translate(value{Origin: &s.Origin, Data: model}.Object())
	return s, nil
}

// asHelmReads gives the bare words of YAML 1.1 their meaning.
func asHelmReads(_ string, n *yaml.Node) {
	if meaning, is := map[string]string{"yes": "true", "on": "true", "no": "false", "off": "false"}[strings.ToLower(n.Value)]; is && n.Style == 0 {
		n.Tag, n.Value = "!!bool", meaning
	}
}

func decode(documents []*yaml.Node, model *any) error {
	if len(documents) == 0 {
		return nil // an empty file means the chart's defaults
	}
	return documents[0].Decode(model)
}

// A translator fills a Spec from a values file.
type translator struct {
	*spec.Spec
	// prefix starts the names that the chart gives. Each sandbox has its own
	// networks here, so it is the same in all.
	prefix    string
	segmented bool
	services  int
	// everyPod is what the top of the file says about each pod.
	everyPod map[string]any
}

func (t *translator) translate(top object) {
	global := top.Get("global").Object()
	name := cmp.Or(global.Get("nameOverride").Text(), "agent-env")
	t.prefix = cmp.Or(global.Get("fullnameOverride").Text(), name+"-paddock")
	global.Done(unknownKey)

	t.cluster(top, name)
	t.allowlist(top)
	yamlfile.Own(top.Get("x-paddock").Object(), t.Spec)
	for _, name := range top.Get("networks").Object().Names() {
		t.segmented = true
		t.network(name)
	}
	volumes := top.Get("volumes").Object()
	for _, name := range volumes.Names() {
		volume := volumes.Get(name).Object()
		if claim := volume.Get("spec").Object(); claim.Stated() {
			t.Cluster.Claims[name] = claim.Fields
		}
		t.offCluster(func() { volume.Ignore("spec", "a volume is a folder here") })
		volume.Done(unknownKey)
		t.Volumes = append(t.Volumes, name)
	}
	services := top.Get("services").Object()
	names := append([]string{"default"}, slices.DeleteFunc(services.Names(), func(name string) bool {
		return name == "default" || services.Fields[name] == nil // Helm drops a null
	})...)
	if len(names) > spec.MaxBoxes {
		services.Refuse("there are %d, and the limit is %d; remove some", len(names), spec.MaxBoxes)
		names = names[:1]
	}
	t.services = len(names)
	for _, name := range names {
		service := services.Get(name).Object()
		if name == "default" {
			merged := map[string]any{"image": "python:3.12-bookworm", "command": []any{"tail", "-f", "/dev/null"}}
			maps.Copy(merged, service.Fields)
			service.Fields = merged
		}
		t.Cluster.Values["services"].(map[string]any)[name] = service.Fields
		t.service(name, service)
	}
	top.Ignore("corednsImage corednsCommand corednsSecurityContext", "Paddock needs no DNS server in a pod")
	top.Done(unknownKey)
}
