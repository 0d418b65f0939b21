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

	"paddock/internal/config/helm"
	"paddock/internal/config/yamlfile"
	"paddock/spec"
)

// Source names a chart and what to render it with.
type Source struct {
	// Chart is a folder, and Values an optional file. They may be relative to Dir.
	Chart, Values, Dir string
	// Metadata is a sample's. A key such as eval_name becomes the value
	// sampleMetadataEvalName, if the chart or the values file mentions that.
	Metadata map[string]string
}

// Load returns a spec with a box for each pod that has the label inspect/service. An error is a *spec.Error.
func Load(ctx context.Context, from Source) (*spec.Spec, error) {
	locate := func(name string) string {
		if filepath.IsAbs(name) {
			return name
		}
		return filepath.Join(from.Dir, name)
	}
	s := &spec.Spec{Origin: spec.Origin{File: from.Chart}}
	refuse := func(format string, args ...any) error { return s.Origin.Refuse(s.Origin.Problem("", format, args...)) }
	s.Cluster = spec.Cluster{
		Chart: locate(from.Chart), Needed: []spec.Problem{{Message: "only a Kubernetes cluster can run a chart; use the kubernetes backend"}},
	}
	text, err := readFolder(s.Cluster.Chart)
	if err != nil {
		return nil, refuse("this must be a chart's folder (%v)", err)
	}
	if from.Values != "" {
		values, err := yamlfile.ReadFile(locate(from.Values))
		if err != nil {
			return nil, refuse("%v", err)
		} else if _, err := yamlfile.Parse(values, &spec.Origin{File: from.Values}, nil); err != nil {
			return nil, err
		} else if err := yaml.Unmarshal(values, &s.Cluster.Values); err != nil {
			return nil, refuse("%s must hold keys and their values (%v)", from.Values, err)
		}
		text = append(text, values...)
		yamlfile.Own(yamlfile.Value{Origin: &s.Origin, Data: s.Cluster.Values}.Object().Get("x-paddock").Object(), s)
	}
	addMetadata(s, from.Metadata, text)
	release, err := helm.Render(ctx, &s.Cluster, "paddock", "default", nil)
	if err != nil {
		return nil, refuse("%v", err)
	} else if len(release.Pods) == 0 {
		return nil, refuse("the chart makes no pod with the label inspect/service; give each sandbox pod one, with its name")
	}
	s.Origin.Findings = release.Examine(spec.Problem{})
	for _, name := range slices.Sorted(maps.Keys(release.Pods)) {
		if s.Boxes = append(s.Boxes, box(name, &release.Pods[name].Spec)); name == "default" {
			s.Boxes = slices.Concat(s.Boxes[len(s.Boxes)-1:], s.Boxes[:len(s.Boxes)-1])
		}
	}
	return s, nil
}

// box says as much of a pod as the findings about its image and limits take.
func box(name string, pod *core.PodSpec) spec.Box {
	main := &pod.Containers[0]
	limits := main.Resources.Limits
	return spec.Box{Name: name, Image: main.Image, Limits: spec.Limits{Memory: limits.Memory().Value(), CPUs: limits.Cpu().AsApproximateFloat64()}}
}

// readFolder returns all the text of a chart.
func readFolder(dir string) (text []byte, err error) {
	if _, err := os.Stat(filepath.Join(dir, "Chart.yaml")); err != nil {
		return nil, err
	}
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

func addMetadata(s *spec.Spec, metadata map[string]string, text []byte) {
	if s.Cluster.Values == nil {
		s.Cluster.Values = map[string]any{}
	}
	taken := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		name := "sampleMetadata"
		for _, word := range strings.FieldsFunc(wordStart.ReplaceAllString(key, "$1 $2"), func(r rune) bool { return strings.ContainsRune(" _-", r) }) {
			name += strings.ToUpper(word[:1]) + strings.ToLower(word[1:])
		}
		switch {
		case !metadataKey.MatchString(key) || !bytes.Contains(text, []byte(name)):
		case taken[name] != "":
			s.Origin.Notes = append(s.Origin.Notes, spec.Problem{Message: fmt.Sprintf("the metadata %q is ignored: %q is %s already", key, taken[name], name)})
		default:
			s.Cluster.Values[name], taken[name] = metadata[key], key
		}
	}
}
