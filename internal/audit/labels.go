package audit

import (
	"encoding/json"
	"os"
	"regexp"
)

var labelledKind = regexp.MustCompile(`^\{[^{]*"kind":"(?:start|open|refused)"`)

// Labels returns the labels of the sandbox that a record starts, opens or refuses, or nil.
func (r *Record) Labels() map[string]string {
	switch {
	case r.Start != nil:
		return r.Start.Labels
	case r.Open != nil:
		return r.Open.Labels
	}
	return nil
}

// HasLabelled skims a log, without checking it, for a sandbox whose labels match.
func HasLabelled(path string, match func(labels map[string]string) bool) (bool, error) {
	f, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer f.Close()
	for lines := scan(f); lines.Scan(); {
		line := lines.Bytes()
		if !labelledKind.Match(line[:min(len(line), 256)]) {
			continue
		}
		var r Record
		if json.Unmarshal(line, &r) == nil && r.Labels() != nil && match(r.Labels()) {
			return true, nil
		}
	}
	return false, nil
}
