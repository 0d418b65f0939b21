// Package compose loads a Docker Compose file into a spec.
//
// Every key in the file is carried into the spec, noted as harmless, or
// recorded as refused with its line. Nothing is dropped in silence.
package compose

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/template"
	"github.com/compose-spec/compose-go/v2/types"

	"paddock/internal/config/yamlfile"
	"paddock/internal/util/interrupt"
	"paddock/spec"
)

// A Source is a compose file with all that its meaning depends on. Load does
// not look at the process's environment.
type Source struct {
	// Path is the file to read. A Dockerfile stands for one box built from it.
	// If Content is set, Path only names it in messages.
	Path    string
	Content []byte
	// Dir is what a relative Path is relative to, and what paths in Content
	// are. Empty means the working directory.
	Dir string
	// Env holds the variables for interpolation. A .env file beside the
	// compose file supplies those that it lacks.
	Env map[string]string
}

// projectName stands in for Compose's project name. Each sandbox gets names of
// its own, so the folder's name never matters.
const projectName = "paddock"

// Load returns the spec that src describes. An error is a *spec.Error, unless the context has ended.
func Load(ctx context.Context, src Source) (*spec.Spec, error) {
	s, err := interrupt.Run(ctx, func() (*spec.Spec, error) { return src.load(ctx) })
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return s, err
}

func (src Source) load(ctx context.Context) (*spec.Spec, error) {
	s := &spec.Spec{Origin: spec.Origin{File: src.Path}}
	fail := func(err error) error { return s.Origin.Refuse(spec.Problem{Message: err.Error()}) }
	dir, err := filepath.Abs(src.Dir)
	if err != nil {
		return nil, fail(err)
	}
	file := src.Path
	if !filepath.IsAbs(file) {
		file = filepath.Join(dir, file)
	}
	content := src.Content
	if content == nil {
		if content, err = yamlfile.ReadFile(file); err != nil {
			return nil, fail(err)
		}
		dir = filepath.Dir(file)
		if isDockerfile(filepath.Base(file)) {
			s.Boxes = []spec.Box{{
				Name: "default", Build: &spec.Build{Context: dir, Dockerfile: filepath.Base(file)},
				Command: []string{"tail", "-f", "/dev/null"}, Init: true,
			}}
			return s, nil
		}
	}
	t := translator{
		Spec: s, usesOf: map[string][]use{}, interpolated: map[string]bool{},
		envFiles: map[string][]string{}, found: map[spec.Finding]bool{},
	}
	if content, err = t.readLines(content); err != nil {
		return nil, err
	}
	env, err := environment(dir, src.Env)
	if err != nil {
		return nil, fail(err)
	}
	if err := checkSize(file, dir, content, env); err != nil {
		return nil, fail(err)
	}
	model, err := t.parse(ctx, types.ConfigDetails{
		WorkingDir: dir, Environment: env,
		ConfigFiles: []types.ConfigFile{{Filename: file, Content: content}},
	})
	if err != nil {
		return nil, t.explain(err, file)
	}
	t.checkKeys(model)
	t.checkIncludes(content, dir, env, map[string]bool{})
	t.translate()
	return s, nil
}

// isDockerfile follows Inspect, and also takes "name.Dockerfile".
func isDockerfile(name string) bool {
	ext := filepath.Ext(name)
	return ext == ".Dockerfile" || strings.TrimSuffix(name, ext) == "Dockerfile" && ext != ".yaml" && ext != ".yml"
}

func environment(dir string, given map[string]string) (map[string]string, error) {
	env := map[string]string{}
	// A folder called .env is usually a Python environment.
	if name := filepath.Join(dir, ".env"); isRegular(name) {
		_, err := measureEnvFile(name, given)
		if err != nil {
			return nil, err
		}
		if env, err = dotenv.GetEnvFromFile(given, []string{name}); err != nil {
			return nil, err
		}
	}
	maps.Copy(env, given)
	return env, nil
}

func isRegular(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode().IsRegular()
}

// parse runs compose-go. It sets t.project, and returns the file as plain
// maps, with what it extends and includes merged in.
func (t *translator) parse(ctx context.Context, details types.ConfigDetails) (model map[string]any, err error) {
	defer func() {
		// compose-go asserts types in some places before it has validated them.
		if p := recover(); p != nil {
			err = fmt.Errorf("a value has a type that Compose does not allow there (%v)", p)
		}
	}()
	unset, expanded := map[string]bool{}, 0
	options := []func(*loader.Options){func(o *loader.Options) {
		o.SetProjectName(projectName, true)
		o.MaxNodeVisits = 4 * yamlfile.MaxNodes
		o.Profiles = strings.FieldsFunc(details.Environment["COMPOSE_PROFILES"], func(r rune) bool { return r == ',' || r == ' ' })
		o.Interpolate.Substitute = func(text string, lookup template.Mapping) (string, error) {
			if ctx.Err() != nil {
				return "", ctx.Err() // nobody waits for the result
			}
			for _, match := range plainVariable.FindAllStringSubmatch(text, -1) {
				if name := match[1] + match[2]; name != "" {
					_, set := lookup(name)
					unset[name] = !set
				}
			}
			for _, u := range usesIn("", text, false, 0) {
				t.interpolated[u.variable] = true
			}
			result, err := substitute(text, t.standIn(text, lookup))
			if expanded += len(result); expanded > maxExpansion {
				return "", errTooMuchText
			}
			return result, err
		}
	}}
	model, err = loader.LoadModelWithContext(ctx, details, options...)
	for _, name := range slices.Sorted(maps.Keys(unset)) {
		if unset[name] {
			t.note("", "the variable %s is not set, and is read as empty", name)
		}
	}
	if err != nil {
		return nil, err
	}
	if services, _ := model["services"].(map[string]any); len(services) > spec.MaxBoxes {
		return nil, fmt.Errorf("services: there are %d, and the limit is %d; remove some", len(services), spec.MaxBoxes)
	}
	if err := checkEnvFiles(model, details.Environment); err != nil {
		return nil, err
	}
	adjusted := t.excuseEnvFiles(withStandInImages(clone(model).(map[string]any)))
	dependencies := takeDependencies(adjusted)
	if t.project, err = loader.ModelToProject(adjusted, loader.ToOptions(&details, options), details); err != nil {
		return nil, err
	}
	return model, restoreDependencies(t.project, dependencies)
}

// plainVariable matches a variable that has no default, or an escaped dollar.
var plainVariable = regexp.MustCompile(`\$\$|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}`)

func clone(value any) any {
	switch v := value.(type) {
	case map[string]any:
		m := make(map[string]any, len(v))
		for key, item := range v {
			m[key] = clone(item)
		}
		return m
	case []any:
		list := make([]any, len(v))
		for i, item := range v {
			list[i] = clone(item)
		}
		return list
	}
	return value
}
