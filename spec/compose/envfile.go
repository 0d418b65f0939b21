package compose

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"paddock/internal/config/yamlfile"
)

var envAssignment = regexp.MustCompile(`^\s*(?:export\s+)?([\w.\[\]-]+)\s*[=:]`)

// measureEnvFile returns at least the size that an env file expands to, in bytes.
// Each variable there can use the earlier ones, so a few lines can double it many times.
func measureEnvFile(file string, env map[string]string) (int, error) {
	if !isRegular(file) {
		return 0, nil
	}
	content, err := yamlfile.ReadFile(file)
	if err != nil {
		return 0, err
	}
	sizes := map[string]int{}
	name := "" // The variable that the line belongs to, since a value may span lines.
	total := 0
	for line := range strings.Lines(string(content)) {
		if match := envAssignment.FindStringSubmatch(line); match != nil {
			name = match[1]
		}
		size := len(line)
		references := reference.FindAllStringSubmatch(line, -1)
		for _, match := range references {
			size += sizes[match[1]] + len(env[match[1]])
		}
		sizes[name] += size
		total += size
		switch {
		case total > maxExpansion:
			err = errTooMuchText
		case len(sizes) > yamlfile.MaxKeys:
			err = fmt.Errorf("it has more than the limit of %d variables; put the data in a file that the box mounts", yamlfile.MaxKeys)
		case len(references) > maxReferences:
			err = fmt.Errorf("a value has more than the limit of %d variables; split it", maxReferences)
		}
		if err != nil {
			return 0, fmt.Errorf("env file %s: %w", file, err)
		}
	}
	return total, nil
}

// checkEnvFiles bounds the env files and label files of all services together.
func checkEnvFiles(model map[string]any, env map[string]string) error {
	total := 0
	services, _ := model["services"].(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(services)) {
		settings, _ := services[name].(map[string]any)
		for _, file := range slices.Concat(pathsIn(settings["env_file"]), pathsIn(settings["label_file"])) {
			size, err := measureEnvFile(file, env)
			if err != nil {
				return err
			}
			total += size
			if total > maxExpansion {
				return fmt.Errorf("env file %s: %w", file, errTooMuchText)
			}
		}
	}
	return nil
}
