// Package chart loads a Helm chart written for inspect-k8s-sandbox into a spec.
// Only the Kubernetes backend runs one.
package chart

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"paddock/internal/config/extension"
	"paddock/internal/config/helm"
	"paddock/internal/config/yamlfile"
	"paddock/spec"
)

// Source names a chart and what to render it with.
type Source struct {
	// Chart is a directory, and Values an optional file. They may be relative to Dir.
	Chart, Values, Dir string
	// Metadata is a sample's. A key such as eval_name becomes the value
	// sampleMetadataEvalName, if the chart or the values file mentions that.
	Metadata map[string]string
}

// Load returns a spec with a box for each pod that has the label inspect/service. An error is a *spec.Error.
func Load(ctx context.Context, from Source) (*spec.Spec, error) {
	s := &spec.Spec{
		Origin: spec.Origin{File: from.Chart},
		Cluster: spec.Cluster{
			Chart:  yamlfile.Resolve(from.Dir, from.Chart),
			Needed: []spec.Problem{{Message: "only a Kubernetes cluster can run a chart; use the kubernetes backend"}},
		},
	}
	text, err := readChart(s.Cluster.Chart)
	if err != nil {
		return nil, refuse(s, "this must be a chart's folder (%v)", err)
	}
	if from.Values != "" {
		values, err := loadValues(s, from)
		if err != nil {
			return nil, err
		}
		text = append(text, values...)
	}
	addMetadata(s, from.Metadata, text)

	release, err := helm.Render(ctx, &s.Cluster, "paddock", "default", nil)
	if err != nil {
		return nil, refuse(s, "%v", err)
	}
	if len(release.Pods) == 0 {
		return nil, refuse(s, "the chart makes no pod with the label inspect/service; give each sandbox pod one, with its name")
	}
	s.Origin.Findings = release.Examine(spec.Problem{})
	for _, name := range slices.Sorted(maps.Keys(release.Pods)) {
		box := boxForPod(name, &release.Pods[name].Spec)
		if name == "default" {
			s.Boxes = slices.Insert(s.Boxes, 0, box)
		} else {
			s.Boxes = append(s.Boxes, box)
		}
	}
	return s, nil
}

// refuse returns an error about the chart as a whole.
func refuse(s *spec.Spec, format string, args ...any) error {
	return s.Origin.Refuse(s.Origin.Problem("", format, args...))
}

// loadValues reads the values file into the spec, and returns its text.
func loadValues(s *spec.Spec, from Source) ([]byte, error) {
	content, err := yamlfile.ReadFile(yamlfile.Resolve(from.Dir, from.Values))
	if err != nil {
		return nil, refuse(s, "%v", err)
	}
	// Parse enforces the limits, and Helm's own YAML library then gives the values their meaning.
	if _, err := yamlfile.Parse(content, &spec.Origin{File: from.Values}, nil); err != nil {
		return nil, err
	}
	if err := yaml.Unmarshal(content, &s.Cluster.Values); err != nil {
		return nil, refuse(s, "%s must hold keys and their values (%v)", from.Values, err)
	}
	top := yamlfile.Value{Origin: &s.Origin, Data: s.Cluster.Values}.Object()
	extension.Chart.ReadSandbox(top.Get(extension.Key)).Apply(s)
	return content, nil
}

// boxForPod returns a box with only the pod's image and limits, which the findings need.
func boxForPod(name string, pod *core.PodSpec) spec.Box {
	main := &pod.Containers[0]
	limits := main.Resources.Limits
	return spec.Box{
		Name:   name,
		Image:  main.Image,
		Limits: spec.Limits{Memory: limits.Memory().Value(), CPUs: limits.Cpu().AsApproximateFloat64()},
	}
}

// readChart returns the text of all the files of a chart, joined.
func readChart(dir string) (text []byte, err error) {
	if _, err := os.Stat(filepath.Join(dir, "Chart.yaml")); err != nil {
		return nil, err
	}
	// The final separator makes WalkDir follow dir if it is a symbolic link.
	err = filepath.WalkDir(dir+string(filepath.Separator), func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			content, _ := yamlfile.ReadFile(name)
			text = append(text, content...)
		}
		return err
	})
	return text, err
}

var (
	metadataKey = regexp.MustCompile(`^[A-Za-z0-9 _-]+$`)
	wordStart   = regexp.MustCompile(`([a-z0-9])([A-Z])`)
)

// addMetadata adds a value for each key of a sample's metadata that the text of the chart mentions.
func addMetadata(s *spec.Spec, metadata map[string]string, text []byte) {
	if s.Cluster.Values == nil {
		s.Cluster.Values = map[string]any{}
	}
	keyOf := map[string]string{} // The key that each value came from.
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		name := valueName(key)
		if !metadataKey.MatchString(key) || !bytes.Contains(text, []byte(name)) {
			continue
		}
		if first := keyOf[name]; first != "" {
			message := fmt.Sprintf("the metadata %q is ignored: %q is %s already", key, first, name)
			s.Origin.Notes = append(s.Origin.Notes, spec.Problem{Message: message})
			continue
		}
		keyOf[name] = key
		s.Cluster.Values[name] = metadata[key]
	}
}

// valueName turns a key of the metadata, such as eval_name or evalName, into sampleMetadataEvalName.
func valueName(key string) string {
	isSeparator := func(r rune) bool { return strings.ContainsRune(" _-", r) }
	name := "sampleMetadata"
	for _, word := range strings.FieldsFunc(wordStart.ReplaceAllString(key, "$1 $2"), isSeparator) {
		name += strings.ToUpper(word[:1]) + strings.ToLower(word[1:])
	}
	return name
}
