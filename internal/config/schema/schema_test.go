package schema

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"sigs.k8s.io/yaml"

	"paddock/internal/isolation/policy"
	"paddock/spec/compose"
)

// load gives a text to the product's own loader.
func load(t *testing.T, kind, text string) error {
	file := filepath.Join(t.TempDir(), kind+".yaml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	if kind == "policy" {
		_, err := policy.Load(file)
		return err
	}
	s, err := compose.Load(t.Context(), compose.Source{Path: file, Dir: filepath.Dir(file)})
	if err != nil {
		return err
	}
	return s.Origin.Refuse(s.Origin.Refused...)
}

func document(t *testing.T, kind string) any {
	text, err := Files.ReadFile(kind + ".json")
	if err != nil {
		t.Fatal(err)
	}
	doc, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return doc
}

func top(keys string) string { return "services: {default: {image: a}}\nx-paddock: {" + keys + "}" }
func box(keys string) string { return "services: {default: {image: a, x-paddock: {" + keys + "}}}" }
func waiver(keys string) string {
	return "version: 1\nverify: true\nwaivers: [{reason: a, approver: b, " + keys + "}]"
}

// A loader lists what it knows when it meets something else, so a new key cannot be left out of a schema.
func TestTheSchemasHaveTheLoadersKeys(t *testing.T) {
	listed := regexp.MustCompile(`(?:the keys here are|the features are|is not one of) (.*)`)
	for _, c := range []struct{ kind, path, text string }{
		{"compose", "$defs/sandbox/properties", top("zzz: 1")},
		{"compose", "$defs/box/properties", box("zzz: 1")},
		{"compose", "$defs/box/properties/vm/properties", box("vm: {ova: a, zzz: 1}")},
		{"compose", "$defs/box/properties/vm/properties/built_in/enum", box("vm: {built_in: zzz}")},
		{"compose", "$defs/box/properties/vm/properties/os_type/enum", box("vm: {ova: a, os_type: zzz}")},
		{"policy", "properties", "version: 1\nzzz: 1"},
		{"policy", "properties/forbid/items/enum", "version: 1\nforbid: [zzz]"},
		{"policy", "properties/waivers/items/properties", waiver("waives: verify, expires: 2030-01-01, zzz: 1")},
		{
			"policy", "properties/waivers/items/properties/scope/properties",
			waiver("waives: verify, expires: 2030-01-01, scope: {zzz: 1}"),
		},
	} {
		node := document(t, c.kind)
		for step := range strings.SplitSeq(c.path, "/") {
			node = node.(map[string]any)[step]
		}
		have := strings.Fields(strings.Trim(fmt.Sprint(node), "[]"))
		if keys, ok := node.(map[string]any); ok {
			have = slices.Sorted(maps.Keys(keys))
		}
		err := load(t, c.kind, c.text)
		if m := listed.FindStringSubmatch(fmt.Sprint(err)); m == nil || m[1] != strings.Join(have, ", ") {
			t.Errorf("%s of %s has %v, but the loader says: %v", c.path, c.kind, have, err)
		}
	}
}

// useNumbers makes a decoder give numbers the type that the validator wants.
func useNumbers(decoder *json.Decoder) *json.Decoder {
	decoder.UseNumber()
	return decoder
}

func TestTheSchemasAgreeWithTheLoaders(t *testing.T) {
	for kind, texts := range map[string]map[string]bool{
		"compose": {
			top(`allow: [packages.example], setup_allow: ["*.a.example"], profile: T1.H1.N1`): true,
			top(`tools: [a], commands: [[ls, "*"]], warm: false, instance_pool_id: b`):        true,
			top("allow: "): true,
			box("allow: [a.example], disk_limit: 2g"):        true,
			box("vm: {built_in: debian13, uefi_boot: true}"): true,
			top("allow: a.example"):                          false,
			top("alow: []"):                                  false,
			top("commands: [ls]"):                            false,
			top("warm: perhaps"):                             false,
			box("profile: N1"):                               false,
			box("vm: {built_in: debian13, ova: a}"):          false,
		},
		"policy": {
			"version: 1\nminimum: h1.n1\nceiling: [a.example]\nforbid: [capability]": true,
			waiver("waives: [verify], expires: 2030-01-31, scope: {users: [0, a]}"):  true,
			"minimum: N1":                                false,
			"version: 2":                                 false,
			"version: 1\nminimum: N3":                    false,
			"version: 1\nminimum: N1.H1":                 false,
			waiver("waives: verify"):                     false,
			waiver("waives: verify, expires: next week"): false,
		},
	} {
		compiler := jsonschema.NewCompiler()
		if err := compiler.AddResource(kind, document(t, kind)); err != nil {
			t.Fatal(err)
		}
		schema := compiler.MustCompile(kind)
		for text, valid := range texts {
			var value any
			if err := yaml.Unmarshal([]byte(text), &value, useNumbers); err != nil {
				t.Fatal(err)
			}
			bySchema := schema.Validate(value)
			byLoader := load(t, kind, text)
			if (bySchema == nil) != valid || (byLoader == nil) != valid {
				t.Errorf("%s\nvalid: %v\nschema: %v\nloader: %v", text, valid, bySchema, byLoader)
			}
		}
	}
}
