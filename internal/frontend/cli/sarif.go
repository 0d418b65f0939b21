package cli

import (
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"paddock"
	"paddock/internal/isolation/finding"
	"paddock/spec"
)

type object = map[string]any

// sarif returns a SARIF 2.1.0 log of one run, with what GitHub's code scanning requires.
func sarif(all []paddock.Assessment) any {
	results := []object{}
	profiles := []object{}
	for _, a := range all {
		if a.Profile != "" { // a file that could not be read has none
			profiles = append(profiles, object{"file": a.File, "backend": a.Backend, "profile": a.Profile, "required": a.Required})
		}
		for _, f := range a.Findings {
			results = append(results, sarifResult(a.File, f))
		}
	}
	run := object{
		"tool":        object{"driver": object{"name": "Paddock", "version": version, "rules": sarifRules()}},
		"invocations": []object{{"executionSuccessful": len(profiles) == len(all)}},
		"results":     results,
		"properties":  object{"profiles": profiles},
	}
	return object{"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": []object{run}}
}

func sarifText(text string) object { return object{"text": text} }

func sarifRules() (rules []object) {
	for _, r := range finding.Rules {
		properties := object{}
		if r.OpensHost {
			properties = object{"tags": []string{"security"}, "security-severity": "8.0"}
		}
		rules = append(rules, object{
			"id":                   r.ID,
			"shortDescription":     sarifText(r.Summary),
			"fullDescription":      sarifText(r.Summary + "."),
			"help":                 sarifText("To fix it, " + r.Fix + "."),
			"defaultConfiguration": object{"level": r.Severity},
			"properties":           properties,
		})
	}
	return rules
}

// sarifEscaper escapes a message, in which braces would mark a placeholder and brackets a link.
var sarifEscaper = strings.NewReplacer("{", "{{", "}", "}}", "[", `\[`, "]", `\]`, `\`, `\\`)

func sarifResult(file string, f spec.Finding) object {
	message := strings.TrimPrefix(f.Key+": ", ": ") + f.Message + "; " + f.Fix
	location := object{"artifactLocation": object{"uri": artifact(file)}, "region": object{"startLine": max(f.Line, 1)}}
	return object{
		"ruleId":    f.Rule,
		"ruleIndex": slices.Index(finding.Rules, finding.ByID(f.Rule)),
		"level":     f.Severity,
		"message":   sarifText(sarifEscaper.Replace(message)),
		"locations": []object{{"physicalLocation": location}},
	}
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
