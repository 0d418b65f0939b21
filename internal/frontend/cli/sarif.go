package cli

import (
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"paddock"
	"paddock/internal/isolation/finding"
)

// sarif returns a SARIF 2.1.0 log of one run, with what GitHub's code scanning requires.
func sarif(all []paddock.Assessment) any {
	type object = map[string]any
	text := func(text string) object { return object{"text": text} }
	var rules []object
	for _, r := range finding.Rules {
		properties := object{}
		if r.OpensHost {
			properties = object{"tags": []string{"security"}, "security-severity": "8.0"}
		}
		rules = append(rules, object{
			"id": r.ID, "shortDescription": text(r.Summary), "fullDescription": text(r.Summary + "."), "help": text("To fix it, " + r.Fix + "."),
			"defaultConfiguration": object{"level": r.Severity}, "properties": properties,
		})
	}
	// In a message, braces mark a placeholder and brackets a link.
	escape := strings.NewReplacer("{", "{{", "}", "}}", "[", `\[`, "]", `\]`, `\`, `\\`)
	results, rated, whole := []object{}, []object{}, true
	for _, a := range all {
		if whole = whole && a.Profile != ""; a.Profile != "" {
			rated = append(rated, object{"file": a.File, "backend": a.Backend, "profile": a.Profile, "required": a.Required})
		}
		for _, f := range a.Findings {
			results = append(results, object{
				"ruleId": f.Rule, "ruleIndex": slices.Index(finding.Rules, finding.Named(f.Rule)), "level": f.Severity,
				"message": text(escape.Replace(strings.TrimPrefix(f.Key+": ", ": ") + f.Message + "; " + f.Fix)),
				"locations": []object{{"physicalLocation": object{
					"artifactLocation": object{"uri": artifact(a.File)}, "region": object{"startLine": max(f.Line, 1)},
				}}},
			})
		}
	}
	return object{"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": []object{{
		"tool":        object{"driver": object{"name": "Paddock", "version": version, "rules": rules}},
		"invocations": []object{{"executionSuccessful": whole}}, "results": results, "properties": object{"profiles": rated},
	}}}
}

// artifact names a file from the working directory, which code scanning takes for the repository's root.
func artifact(file string) string {
	if info, err := os.Stat(file); err == nil && info.IsDir() {
		file = filepath.Join(file, "Chart.yaml")
	}
	file, _ = filepath.Abs(file)
	dir, _ := os.Getwd()
	if relative, err := filepath.Rel(dir, file); err == nil && filepath.IsLocal(relative) {
		return (&url.URL{Path: filepath.ToSlash(relative)}).String()
	}
	return (&url.URL{Scheme: "file", Path: filepath.ToSlash(file)}).String()
}
