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
var textKey = regexp.MustCompile(`^(version|name|x-paddock\.instance_pool_id|services\.[^.]+\.(` +
	`image|user|hostname|container_name|working_dir|cpuset|command|entrypoint|profiles|healthcheck\.test|build\.target|` +
	`networks\.[^.]+\.aliases|(secrets|configs)\.[ug]id|x-paddock\.vm\.(ova|existing_vm_template_tag|cpu)))$`)

// readYAML parses the file before compose-go does, and records its lines and the variables that it uses.
// It returns the file with numbers and booleans quoted where only text makes sense.
func (t *translator) readYAML(content []byte) ([]byte, error) {
	origin := &t.Origin
	changed := false
	documents, err := yamlfile.Parse(content, origin, func(key string, n *yaml.Node) {
		for _, use := range variableUses(key, n.Value, n.Tag == "!!null", n.Line) {
			t.uses = append(t.uses, use)
			t.usesOf[use.variable] = append(t.usesOf[use.variable], use)
		}
		if (n.Tag == "!!int" || n.Tag == "!!float" || n.Tag == "!!bool") && textKey.MatchString(key) {
			n.Tag = "!!str"
			n.Style = yaml.DoubleQuotedStyle
			changed = true
		}
	})
	switch {
	case err != nil:
		return nil, err
	case len(origin.Lines) == 0:
		return nil, origin.Refuse(origin.Problem("", `the file has no keys; a compose file starts with "services:"`))
	case len(t.uses) > yamlfile.MaxNodes:
		return nil, origin.Refuse(origin.Problem("",
			"the file uses variables more often than the limit of %d times; put long text in files", yamlfile.MaxNodes))
	case !changed:
		return content, nil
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
