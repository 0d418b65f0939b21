package audit

import (
	"bytes"
	"encoding/json"
	"regexp"

	"paddock/spec"
)

// Digest identifies a spec by what it says, wherever in a file it says it. A
// digest lets a guess be checked, so it covers that a secret is there, and not its value.
func Digest(s *spec.Spec) string {
	bare := *s
	bare.Origin, bare.Cluster.Needed, bare.Cluster.Ignored = spec.Origin{}, nil, nil
	bare.Cluster.Labels, bare.Cluster.Annotations = nil, nil // they name the sample
	var tree any
	data, err := json.Marshal(&bare)
	if err == nil {
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		err = decoder.Decode(&tree)
	}
	if err == nil {
		data, err = json.Marshal(canonical(tree, "", false))
	}
	if err != nil {
		return "" // a number such as NaN, which no backend would start
	}
	return "sha256:" + hash(data)
}

var (
	// secrets matches the paths at and below which values are left out.
	secrets = regexp.MustCompile(`^/Boxes/(Env|Labels|Build/Args|Build/Labels|Files/Content)$|^/Cluster/(Values$|Pods/.*/(env|httpHeaders)/value$)`)
	// foreign matches those of Kubernetes, which has defaults of its own, so that false and 0 say something.
	foreign = regexp.MustCompile(`^/Cluster/(Values|Pods/[^/]+/(Spec|Container))`)
	// secretive matches the text of a Kubernetes object that may hold such values.
	secretive = regexp.MustCompile(`(?i)secret|configmap|\benv\b`)
)

// canonical masks secrets. It also drops the fields that are not set, so that a
// field that a later release adds to a spec leaves its digest as it was.
func canonical(value any, path string, secret bool) any {
	secret = secret || secrets.MatchString(path)
	switch v := value.(type) {
	case map[string]any:
		terse := !foreign.MatchString(path)
		for key, below := range v {
			if v[key] = canonical(below, path+"/"+key, secret); v[key] == nil || terse && unset(v[key]) {
				delete(v, key)
			}
		}
		if len(v) == 0 {
			return nil
		}
	case []any:
		for i := range v {
			v[i] = canonical(v[i], path, secret)
		}
	case string:
		if secret || path == "/Cluster/Resources" && secretive.MatchString(v) {
			return "*"
		}
	case json.Number:
		if secret {
			return "*"
		}
	}
	return value
}

func unset(value any) bool { return value == false || value == "" || value == json.Number("0") }
