package audit

import (
	"bytes"
	"encoding/json"
	"regexp"

	"paddock/spec"
)

// Digest identifies a spec by its content, whatever file and lines that came from. A digest would let
// a guess at a secret be checked, so it covers the presence of a secret and not its value.
//
// It is empty for a spec that JSON cannot hold, such as one with NaN, which no backend would start.
func Digest(s *spec.Spec) string {
	bare := *s
	bare.Origin = spec.Origin{}
	bare.Cluster.Needed = nil
	bare.Cluster.Ignored = nil
	// Labels and annotations name the sample.
	bare.Cluster.Labels = nil
	bare.Cluster.Annotations = nil
	tree, err := jsonTree(&bare)
	if err != nil {
		return ""
	}
	data, err := json.Marshal(canonical(tree, "", false))
	if err != nil {
		return ""
	}
	return "sha256:" + hash(data)
}

// jsonTree returns value as the maps, lists and scalars of its JSON form.
func jsonTree(value any) (tree any, err error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err = decoder.Decode(&tree)
	return tree, err
}

var (
	// secretPaths matches the paths at and below which values are left out.
	secretPaths = regexp.MustCompile(
		`^/Boxes/(Env|Labels|Build/Args|Build/Labels|Files/Content)$|^/Cluster/(Values$|Pods/.*/(env|httpHeaders)/value$)`)
	// kubernetesPaths matches the paths of Kubernetes's own fields. It has its own defaults, so false and 0 count there.
	kubernetesPaths = regexp.MustCompile(`^/Cluster/(Values|Pods/[^/]+/(Spec|Container))`)
	// mayHoldSecrets matches the text of a Kubernetes object that may hold secret values.
	mayHoldSecrets = regexp.MustCompile(`(?i)secret|configmap|\benv\b`)
)

// canonical masks secrets. It also drops the fields that are not set, so that a
// field that a later release adds to a spec leaves its digest as it was.
func canonical(value any, path string, secret bool) any {
	secret = secret || secretPaths.MatchString(path)
	switch v := value.(type) {
	case map[string]any:
		dropZeros := !kubernetesPaths.MatchString(path)
		for key, below := range v {
			v[key] = canonical(below, path+"/"+key, secret)
			if v[key] == nil || dropZeros && isZero(v[key]) {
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
		if secret || path == "/Cluster/Resources" && mayHoldSecrets.MatchString(v) {
			return "*"
		}
	case json.Number:
		if secret {
			return "*"
		}
	}
	return value
}

func isZero(value any) bool { return value == false || value == "" || value == json.Number("0") }
