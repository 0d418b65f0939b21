// Package values loads a values file of inspect-k8s-sandbox's built-in chart
// into a spec.
//
// Every key is carried into the spec, noted as harmless, or recorded as refused
// with its line. What only Kubernetes understands goes to Spec.Cluster.
// As under that chart, a file that allows nothing lets no box reach the outside.
package values

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"paddock/internal/config/extension"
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
	content, err := yamlfile.ReadFile(yamlfile.Resolve(dir, path))
	if err != nil {
		return nil, s.Origin.Refuse(spec.Problem{Message: err.Error()})
	}
	documents, err := yamlfile.Parse(content, &s.Origin, resolveBooleans)
	if err != nil {
		return nil, err
	}
	document, err := yamlfile.OnlyDocument(documents, &s.Origin, "a values file")
	if err != nil {
		return nil, err
	}
	var model any // It stays nil for an empty file, which means the chart's defaults.
	if err := document.Decode(&model); err != nil {
		return nil, s.Origin.Refuse(spec.Problem{Line: 1, Message: err.Error()})
	}
	t := translator{Spec: s}
	t.translate(value{Origin: &s.Origin, Data: model}.Object())
	return s, nil
}

// yaml11Booleans has the words that are booleans for Helm, which reads YAML 1.1, and text in YAML 1.2.
var yaml11Booleans = map[string]string{"yes": "true", "on": "true", "no": "false", "off": "false"}

// resolveBooleans makes booleans of the unquoted words in yaml11Booleans.
func resolveBooleans(_ string, n *yaml.Node) {
	meaning, isBoolean := yaml11Booleans[strings.ToLower(n.Value)]
	if isBoolean && n.Style == 0 {
		n.Tag = "!!bool"
		n.Value = meaning
	}
}

// A translator fills a Spec from a values file.
type translator struct {
	*spec.Spec
	// prefix starts the names that the chart gives. Each sandbox has its own
	// networks here, so it is the same in all.
	prefix string
	// hasNetworks says that the file declares networks. Otherwise all services share one.
	hasNetworks  bool
	serviceCount int
	// everyPod is what the top of the file says about each pod.
	everyPod map[string]any
}

func (t *translator) translate(top object) {
	global := top.Get("global").Object()
	name := cmp.Or(global.Get("nameOverride").Text(), "agent-env")
	t.prefix = cmp.Or(global.Get("fullnameOverride").Text(), name+"-paddock")
	global.RefuseUnread(unknownKey)

	t.readCluster(top, name)
	t.readAllowlist(top)
	extension.Values.ReadSandbox(top.Get(extension.Key)).Apply(t.Spec)
	for _, name := range top.Get("networks").Object().Names() {
		t.hasNetworks = true
		t.addNetwork(name)
	}
	t.readVolumes(top.Get("volumes").Object())
	t.readServices(top.Get("services").Object())
	top.Ignore("Paddock needs no DNS server in a pod", "corednsImage", "corednsCommand", "corednsSecurityContext")
	top.RefuseUnread(unknownKey)
}

func (t *translator) readVolumes(volumes object) {
	for _, name := range volumes.Names() {
		volume := volumes.Get(name).Object()
		if claim := volume.Get("spec").Object(); claim.Stated() {
			t.Cluster.Claims[name] = claim.Fields
		}
		t.offCluster(func() { volume.Ignore("a volume is a folder here", "spec") })
		volume.RefuseUnread(unknownKey)
		t.Volumes = append(t.Volumes, name)
	}
}

// readServices reads the default service, which the chart always has, and then the others by name.
func (t *translator) readServices(services object) {
	names := append([]string{"default"}, slices.DeleteFunc(services.Names(), func(name string) bool {
		return name == "default" || services.Fields[name] == nil // Helm drops a key that is null.
	})...)
	if err := spec.CheckBoxCount(len(names)); err != nil {
		services.Refuse("%v", err)
		names = names[:1]
	}
	t.serviceCount = len(names)
	for _, name := range names {
		service := services.Get(name).Object()
		if name == "default" {
			// The file's keys are merged into the chart's own values for this service.
			merged := map[string]any{"image": "python:3.12-bookworm", "command": []any{"tail", "-f", "/dev/null"}}
			maps.Copy(merged, service.Fields)
			service.Fields = merged
		}
		t.Cluster.Values["services"].(map[string]any)[name] = service.Fields
		t.readService(name, service)
	}
}
