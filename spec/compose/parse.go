package compose

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/template"
	"github.com/compose-spec/compose-go/v2/types"

	"paddock/internal/config/yamlfile"
	"paddock/spec"
)

// parse runs compose-go. It sets t.project, and returns the model: the file as plain
// maps, with what it extends and includes merged in.
func (t *translator) parse(ctx context.Context, details types.ConfigDetails) (model map[string]any, err error) {
	defer func() {
		// compose-go asserts types in some places before it has validated them.
		if p := recover(); p != nil {
			err = fmt.Errorf("a value has a type that Compose does not allow there (%v)", p)
		}
	}()
	variables := interpolator{translator: t, unset: map[string]bool{}}
	options := []func(*loader.Options){func(o *loader.Options) {
		o.SetProjectName(projectName, true)
		o.MaxNodeVisits = 4 * yamlfile.MaxNodes
		o.Profiles = strings.FieldsFunc(details.Environment["COMPOSE_PROFILES"], func(r rune) bool { return r == ',' || r == ' ' })
		o.Interpolate.Substitute = func(text string, lookup template.Mapping) (string, error) {
			if ctx.Err() != nil {
				return "", ctx.Err() // Nobody waits for the result.
			}
			return variables.interpolate(text, lookup)
		}
	}}
	model, err = loader.LoadModelWithContext(ctx, details, options...)
	variables.noteUnset() // An unset variable may explain the error.
	if err != nil {
		return nil, err
	}
	services, _ := model["services"].(map[string]any)
	if err := spec.CheckBoxCount(len(services)); err != nil {
		return nil, fmt.Errorf("services: %w", err)
	}
	if err := checkEnvFiles(model, details.Environment); err != nil {
		return nil, err
	}

	adjusted := deepCopy(model).(map[string]any)
	addPlaceholderImages(adjusted)
	t.makeMissingEnvFilesOptional(adjusted)
	useDecodedFormat(adjusted)
	dependencies := takeDependencies(adjusted)
	t.project, err = loader.ModelToProject(adjusted, loader.ToOptions(&details, options), details)
	if err != nil {
		return nil, err
	}
	return model, restoreDependencies(t.project, dependencies)
}

// An interpolator expands variables for compose-go, within a limit, and records which are used.
type interpolator struct {
	translator *translator
	unset      map[string]bool // Whether each variable that is used without a default is unset.
	expanded   int             // The bytes that all values have expanded to.
}

// plainVariable matches a variable that has no default, or an escaped dollar.
var plainVariable = regexp.MustCompile(`\$\$|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}`)

func (in *interpolator) interpolate(text string, lookup template.Mapping) (string, error) {
	for _, match := range plainVariable.FindAllStringSubmatch(text, -1) {
		if name := match[1] + match[2]; name != "" {
			_, set := lookup(name)
			in.unset[name] = !set
		}
	}
	for _, use := range variableUses("", text, false, 0) {
		in.translator.interpolated[use.variable] = true
	}
	result, err := substitute(text, in.translator.withPlaceholders(text, lookup))
	in.expanded += len(result)
	if in.expanded > maxExpansion {
		return "", errTooMuchText
	}
	return result, err
}

func (in *interpolator) noteUnset() {
	for _, name := range slices.Sorted(maps.Keys(in.unset)) {
		if in.unset[name] {
			in.translator.note("", "the variable %s is not set, and is read as empty", name)
		}
	}
}

// deepCopy copies the maps and lists of a decoded file.
func deepCopy(value any) any {
	switch v := value.(type) {
	case map[string]any:
		m := make(map[string]any, len(v))
		for key, item := range v {
			m[key] = deepCopy(item)
		}
		return m
	case []any:
		list := make([]any, len(v))
		for i, item := range v {
			list[i] = deepCopy(item)
		}
		return list
	}
	return value
}
