package compose

import (
	"errors"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/template"

	"paddock/spec"
)

// A variableUse is a place where the file takes a variable from the host.
type variableUse struct {
	variable string
	key      string
	line     int
	// nameInBox is the name that the box knows the value by, if it has one.
	nameInBox string
	// required says that the use has the form ${NAME?} or ${NAME:?}.
	required bool
}

var (
	// reference matches an escaped dollar or a variable. Its groups are the name, and the mark of a required variable.
	reference = regexp.MustCompile(`\$\$|\$\{?([A-Za-z_]\w*)(:?\?)?`)
	// boxTextKey matches the keys whose text a box gets to see, and that decide nothing about its isolation.
	// Its groups are the service, the key that holds variables, and the name of a variable under that key.
	boxTextKey = regexp.MustCompile(`^(?:services\.(.+?)\.` +
		`(?:(environment|build\.args)(?:\.(.+))?|command|entrypoint|healthcheck\.test)|configs\..+\.content)$`)
)

// variableUses lists the variables that one scalar takes, before interpolation hides them.
func variableUses(key, text string, isNull bool, line int) (uses []variableUse) {
	nameInBox := ""
	if match := boxTextKey.FindStringSubmatch(key); match != nil && match[2] != "" {
		// A variable without a value is passed through from the host. In a mapping that is "NAME:", and in a list "NAME".
		nameInBox = match[3]
		passedThrough := isNull
		if nameInBox == "" {
			name, _, assigned := strings.Cut(text, "=")
			nameInBox = name
			passedThrough = !assigned && !isNull && !strings.Contains(text, "$")
		}
		if passedThrough {
			return []variableUse{{variable: nameInBox, key: key, line: line}}
		}
	}
	for _, match := range reference.FindAllStringSubmatch(text, -1) {
		if match[1] != "" {
			uses = append(uses, variableUse{variable: match[1], key: key, line: line, nameInBox: nameInBox, required: match[2] != ""})
		}
	}
	return uses
}

// withPlaceholders wraps the lookup for one value, so that a file loads without the variables that it
// requires only to hand them to a box. Such a variable gets a placeholder, and is recorded as absent.
func (t *translator) withPlaceholders(text string, lookup template.Mapping) template.Mapping {
	return func(name string) (string, bool) {
		value, set := lookup(name)
		missing := !set && strings.Contains(text, "${"+name+"?") || value == "" && strings.Contains(text, "${"+name+":?")
		if !missing {
			return value, set
		}
		uses := t.usesOf[name]
		first := slices.IndexFunc(uses, func(use variableUse) bool { return use.required && boxTextKey.MatchString(use.key) })
		if first < 0 || slices.ContainsFunc(uses, mayAffectIsolation) {
			return value, set
		}
		message := "the required variable " + name + " is missing a value" + requirementHint(text, name) + "; set it"
		t.recordAbsent(spec.Problem{Key: uses[first].key, Line: uses[first].line, Message: message})
		return "unset", true
	}
}

func mayAffectIsolation(use variableUse) bool {
	return !boxTextKey.MatchString(use.key) && !strings.HasPrefix(use.key, "x-")
}

// requirementHint returns " (HINT)" for a text with ${NAME?HINT}, or "" if there is no hint.
func requirementHint(text, name string) string {
	_, rest, _ := strings.Cut(text, "${"+name)
	_, rest, _ = strings.Cut(rest, "?")
	hint, _, _ := strings.Cut(rest, "}")
	if hint == "" {
		return ""
	}
	return " (" + hint + ")"
}

// makeMissingEnvFilesOptional lets a model load without the env files that it requires, and records them.
func (t *translator) makeMissingEnvFilesOptional(model map[string]any) {
	services, _ := model["services"].(map[string]any)
	for name, service := range services {
		settings, _ := service.(map[string]any)
		files, _ := settings["env_file"].([]any)
		for _, item := range files {
			file, _ := item.(map[string]any)
			path, _ := file["path"].(string)
			if path == "" || file["required"] != true {
				continue
			}
			if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
				file["required"] = false
				t.missingEnvFiles[name] = append(t.missingEnvFiles[name], path)
			}
		}
	}
}
