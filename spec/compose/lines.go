package compose

import (
	"bytes"
	"regexp"

	"go.yaml.in/yaml/v3"

	"paddock/internal/config/yamlfile"
	"paddock/spec"
)

// textKey matches the keys, like "user: 1000", whose values YAML may take for
// numbers or booleans although Compose wants text.
var textKey = regexp.MustCompile(`^(version|name|x-paddock\.instance_pool_id|services\.[^.]+\.(image|user|hostname|container_name|working_dir|cpuset|command|entrypoint|` +
	`profiles|healthcheck\.test|build\.target|networks\.[^.]+\.aliases|(secrets|configs)\.[ug]id|x-paddock\.vm\.(ova|existing_vm_template_tag|cpu)))$`)

// readLines is the first to see the YAML. It returns the file with numbers
// quoted where only text makes sense.
func (t *translator) readLines(content []byte) ([]byte, error) {
	origin, changed := &t.Origin, false
	documents, err := yamlfile.Parse(content, origin, func(key string, n *yaml.Node) {
		for _, u := range usesIn(key, n.Value, n.Tag == "!!null", n.Line) {
			t.uses = append(t.uses, u)
			t.usesOf[u.variable] = append(t.usesOf[u.variable], u)
		}
		if (n.Tag == "!!int" || n.Tag == "!!float" || n.Tag == "!!bool") && textKey.MatchString(key) {
			n.Tag, n.Style, changed = "!!str", yaml.DoubleQuotedStyle, true
		}
	})
	if err == nil && len(origin.Lines) == 0 {
		err = origin.Refuse(origin.Problem("", "the file has no keys; a compose file starts with \"services:\""))
	}
	if err == nil && len(t.uses) > yamlfile.MaxNodes {
		err = origin.Refuse(origin.Problem("",
			"the file uses variables more often than the limit of %d times; put long text in files", yamlfile.MaxNodes))
	}
	if err != nil || !changed {
		return content, err
	}
	var quoted bytes.Buffer
	encoder := yaml.NewEncoder(&quoted)
	for _, document := range documents {
		if err := encoder.Encode(document); err != nil {
			return nil, origin.Refuse(spec.Problem{Message: err.Error()})
		}
	}
	return quoted.Bytes(), nil
}
