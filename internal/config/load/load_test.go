package load

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestEachSourceReachesItsLoader(t *testing.T) {
	// No loader accepts the text that is meant for another.
	const (
		composeText = "services: {web: {image: $IMAGE, mem_limit: 1g}}"
		valuesText  = "services: {default: {image: nginx}, web: {image: nginx, dnsRecord: true}}"
		proxmoxText = "vms_config: [{name: web, vm_source_config: {built_in: debian13}}]"
	)
	dir := t.TempDir()
	files := map[string]string{"compose.yaml": composeText, "values.yaml": valuesText, "other.yaml": valuesText, "range.yaml": proxmoxText}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	env := map[string]string{"IMAGE": "nginx"}
	for name, test := range map[string]struct {
		from    Source
		lastBox string
	}{
		"an image":             {Source{Image: "nginx"}, "default"},
		"compose text":         {Source{Compose: composeText, Dir: dir, Env: env}, "web"},
		"a compose file":       {Source{File: "compose.yaml", Dir: dir, Env: env}, "web"},
		"values by name":       {Source{File: "values.yaml", Dir: dir}, "web"},
		"values by request":    {Source{File: "other.yaml", Dir: dir, IsValues: true}, "web"},
		"Proxmox text":         {Source{Proxmox: proxmoxText, Dir: dir}, "web"},
		"a Proxmox file":       {Source{File: "range.yaml", Dir: dir}, "web"},
		"a file's entire path": {Source{File: filepath.Join(dir, "range.yaml")}, "web"},
	} {
		s, err := Spec(t.Context(), test.from)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := s.Boxes[len(s.Boxes)-1].Name; got != test.lastBox {
			t.Errorf("%s: the last box is %q, want %q", name, got, test.lastBox)
		}
	}
}

func TestASourceMustNameOneSpec(t *testing.T) {
	for _, test := range []struct {
		from Source
		want string
	}{
		{Source{Dir: "/"}, "exactly one"},
		{Source{File: "/compose.yaml", Image: "nginx"}, "exactly one"},
		{Source{File: "compose.yaml", Dir: "relative"}, "as dir"},
		{Source{Compose: "services: {}"}, "as dir"},
		{Source{Chart: "/chart"}, "a chart takes"},
		{Source{Chart: "/chart", Dir: "/", Image: "nginx"}, "a chart takes"},
	} {
		_, err := Spec(t.Context(), test.from)
		if _, ok := errors.AsType[SourceError](err); !ok || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v: got %v, want a SourceError with %q", test.from, err, test.want)
		}
	}
}
