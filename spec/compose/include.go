package compose

import (
	"bytes"
	"path/filepath"
	"slices"

	"github.com/compose-spec/compose-go/v2/template"
	"go.yaml.in/yaml/v3"

	"paddock/internal/config/yamlfile"
)

// checkIncludes refuses a policy at the top of an included file. Compose takes
// only services and the like from such a file, and would drop it in silence.
func (t *translator) checkIncludes(content []byte, dir string, env map[string]string, seen map[string]bool) (policies []string) {
	for decoder := yaml.NewDecoder(bytes.NewReader(content)); ; {
		var top map[string]any
		if decoder.Decode(&top) != nil {
			return policies
		}
		for key := range top {
			if key == "x-paddock" || slices.Contains(k8sKeys, key) {
				policies = append(policies, key)
			}
		}
		for _, name := range includedPaths(top["include"]) {
			name, _ = template.SubstituteWithOptions(name, func(key string) (string, bool) { return env[key], env[key] != "" }, template.WithoutLogging)
			if !filepath.IsAbs(name) {
				name = filepath.Join(dir, name)
			}
			if seen[name] {
				continue
			}
			seen[name] = true
			included, err := yamlfile.ReadFile(name)
			if err != nil {
				t.refuse("include", "%v", err)
			}
			for _, key := range t.checkIncludes(included, filepath.Dir(name), env, seen) {
				t.refuse("include", "%s has %s at its top, which is not included with it; move that to this file, or into a service", name, key)
			}
		}
	}
}

func includedPaths(value any) (paths []string) {
	switch v := value.(type) {
	case string:
		return []string{v}
	case map[string]any:
		return includedPaths(v["path"])
	case []any:
		for _, item := range v {
			paths = append(paths, includedPaths(item)...)
		}
	}
	return paths
}
