package chart

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"paddock/spec"
)

const pods = `{{- range list "web" "default" }}
---
apiVersion: v1
kind: Pod
metadata: {name: {{ . }}, labels: {inspect/service: {{ . }}}}
spec: {containers: [{name: main, image: {{ $.Values.sampleMetadataImageName | quote }}}]}
{{- end }}
`

func load(t *testing.T, values string) *spec.Spec {
	t.Helper()
	dir := t.TempDir()
	if err := os.MkdirAll(filepath.Join(dir, "chart", "templates"), 0o700); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"chart/Chart.yaml":          "{apiVersion: v2, name: own, version: 1.0.0}",
		"chart/templates/pods.yaml": pods,
		"values.yaml":               values,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	metadata := map[string]string{"image_name": "base", "unmentioned": "secret"}
	s, err := Load(t.Context(), Source{Dir: dir, Chart: "chart", Values: "values.yaml", Metadata: metadata})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestLoad(t *testing.T) {
	s := load(t, "x-paddock: {profile: H2, warm: no}")
	want := []spec.Box{{Name: "default", Image: "base"}, {Name: "web", Image: "base"}}
	if !reflect.DeepEqual(s.Boxes, want) {
		t.Errorf("got %+v, want %+v", s.Boxes, want)
	}
	if s.Profile != "H2" || !s.Cold || len(s.Origin.Refused) > 0 {
		t.Errorf("got the profile %q, Cold %v and the problems %v", s.Profile, s.Cold, s.Origin.Refused)
	}
	if value, has := s.Cluster.Values["sampleMetadataUnmentioned"]; has {
		t.Errorf("the chart gets %q, which it does not mention", value)
	}
}

func TestAnAllowlistIsRefused(t *testing.T) {
	s := load(t, "x-paddock: {allow: [allowed.test]}")
	if got := fmt.Sprint(s.Check()); !strings.Contains(got, "a chart of your own decides its network") {
		t.Errorf("got %s", got)
	}
}
