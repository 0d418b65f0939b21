package compose

import (
	"bytes"
	"path/filepath"

	"go.yaml.in/yaml/v3"

	"paddock/internal/config/extension"
	"paddock/internal/config/yamlfile"
)

// An include is one entry of a file's include list, with its paths resolved as compose-go resolves them.
type include struct {
	files    []string
	envFiles []string
	dir      string // The folder that paths in the files are relative to.
}

// includesIn returns the entries of the include list at the top of a file.
func includesIn(top map[string]any, dir string, env map[string]string) (includes []include) {
	entries, _ := top["include"].([]any)
	for _, entry := range entries {
		in := include{files: resolvePaths(dir, entry, env)}
		if len(in.files) == 0 {
			continue
		}
		settings, _ := entry.(map[string]any)
		in.dir = filepath.Dir(in.files[0])
		if name, _ := settings["project_directory"].(string); name != "" {
			in.dir = resolvePath(dir, name, env)
		}
		in.envFiles = resolvePaths(dir, settings["env_file"], env)
		if len(in.envFiles) == 0 {
			in.envFiles = []string{filepath.Join(in.dir, ".env")}
		}
		includes = append(includes, in)
	}
	return includes
}

// checkIncluded refuses an extension that holds a policy at the top of an included file.
// Compose takes only services and the like from such a file, and would drop the policy in silence.
func (t *translator) checkIncluded(file string) {
	content, err := yamlfile.ReadFile(file)
	if err != nil {
		t.refuse("include", "%v", err)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	for {
		var top map[string]any
		if decoder.Decode(&top) != nil {
			return
		}
		for _, key := range append([]string{extension.Key}, k8sKeys...) {
			if _, has := top[key]; has {
				t.refuse("include",
					"%s has %s at its top, which is not included with it; move that to this file, or into a service", file, key)
			}
		}
	}
}

// resolvePaths resolves each path in a value such as an include's path or env_file.
func resolvePaths(dir string, value any, env map[string]string) (paths []string) {
	for _, name := range pathsIn(value) {
		paths = append(paths, resolvePath(dir, name, env))
	}
	return paths
}

// resolvePath interpolates the path of an included or extended file, and joins it to dir if it is relative.
// compose-go reports a path that cannot be interpolated.
func resolvePath(dir, name string, env map[string]string) string {
	name, _ = substitute(name, func(key string) (string, bool) {
		value, set := env[key]
		return value, set
	})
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
