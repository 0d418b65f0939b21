package compose

import (
	"bytes"
	"path/filepath"

	"go.yaml.in/yaml/v3"

	"paddock/internal/config/extension"
	"paddock/internal/config/yamlfile"
)

// checkIncludes refuses an extension that holds a policy at the top of an included file.
// Compose takes only services and the like from such a file, and would drop the policy in silence.
func (t *translator) checkIncludes(content []byte, dir string, env map[string]string) {
	t.walkIncludes(content, dir, env, map[string]bool{})
}

// walkIncludes checks the files that one file includes, and returns the policy extensions at its own top.
func (t *translator) walkIncludes(content []byte, dir string, env map[string]string, seen map[string]bool) (policies []string) {
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	for {
		var top map[string]any
		if decoder.Decode(&top) != nil {
			return policies
		}
		for _, key := range append([]string{extension.Key}, k8sKeys...) {
			if _, has := top[key]; has {
				policies = append(policies, key)
			}
		}
		for _, name := range pathsIn(top["include"]) {
			name = resolvePath(dir, name, env)
			if seen[name] {
				continue
			}
			seen[name] = true
			included, err := yamlfile.ReadFile(name)
			if err != nil {
				t.refuse("include", "%v", err)
			}
			for _, key := range t.walkIncludes(included, filepath.Dir(name), env, seen) {
				t.refuse("include",
					"%s has %s at its top, which is not included with it; move that to this file, or into a service", name, key)
			}
		}
	}
}

// resolvePath interpolates the path of an included or extended file, and joins it to dir if it is relative.
// compose-go reports a path that cannot be interpolated.
func resolvePath(dir, name string, env map[string]string) string {
	name, _ = substitute(name, func(key string) (string, bool) { return env[key], env[key] != "" })
	return yamlfile.Resolve(dir, name)
}

// pathsIn returns the paths in a value such as include or env_file, in any of its forms.
func pathsIn(value any) (paths []string) {
	switch v := value.(type) {
	case string:
		return []string{v}
	case map[string]any:
		return pathsIn(v["path"])
	case []any:
		for _, item := range v {
			paths = append(paths, pathsIn(item)...)
		}
	}
	return paths
}
