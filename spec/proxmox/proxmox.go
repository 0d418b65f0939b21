// Package proxmox loads the config model of inspect-proxmox-sandbox, written as
// YAML or JSON, into a spec of virtual machines.
//
// A key that the model lacks is refused with its line, as is every value that a
// server would refuse later.
package proxmox

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"paddock/internal/config/yamlfile"
	"paddock/internal/gateway/allowlist"
	"paddock/internal/isolation/profile"
	"paddock/spec"
)

var fileName = regexp.MustCompile(`(^|[.-])proxmox\.ya?ml$`)

// Is reports whether the file at path is a Proxmox config: by its name, or
// because it has vms_config or sdn_config, and no services, at its top.
func Is(path string) bool {
	if fileName.MatchString(filepath.Base(path)) {
		return true
	}
	// A pipe can be read only once.
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	var origin spec.Origin
	if content, err := yamlfile.ReadFile(path); err == nil {
		_, _ = yamlfile.ParseNumbered(content, &origin, nil) // whichever loader gets the file reports this
	}
	return origin.Lines["vms_config"]+origin.Lines["sdn_config"] > 0 && origin.Lines["services"] == 0
}

// A Source is a config, in a file or not.
type Source struct {
	// Path is the file to read. If Content is set, Path only names it in messages.
	Path    string
	Content []byte
	// Dir is what a relative Path is relative to, and what paths in Content
	// are. Empty means the working directory.
	Dir string
}

// Load returns the spec that src describes. An error is a *spec.Error.
func Load(src Source) (*spec.Spec, error) {
	s := &spec.Spec{Strangers: true, Origin: spec.Origin{File: src.Path, Keys: map[string]string{}}}
	content, dir, err := src.read()
	if err != nil {
		return nil, s.Origin.Refuse(spec.Problem{Message: err.Error()})
	}
	documents, err := yamlfile.ParseNumbered(content, &s.Origin, asWritten)
	if err != nil {
		return nil, err
	}
	var model any
	if len(documents) > 1 {
		return nil, s.Origin.Refuse(spec.Problem{Line: documents[1].Line, Message: "a Proxmox config has one document; remove the ---"})
	} else if len(documents) == 1 {
		if err := documents[0].Decode(&model); err != nil {
			return nil, s.Origin.Refuse(spec.Problem{Line: 1, Message: err.Error()})
		}
	}
	if _, hasKeys := model.(map[string]any); !hasKeys {
		return nil, s.Origin.Refuse(spec.Problem{Message: `a Proxmox config holds named keys and their values; start it with "vms_config:"`})
	}
	t := translator{Spec: s, dir: dir, taken: map[string]string{}}
	t.translate(yamlfile.Value{Origin: &s.Origin, Data: model}.Object())
	if err := s.Origin.Refuse(s.Origin.Refused...); err != nil {
		return nil, err
	}
	maps.Copy(s.Origin.Keys, map[string]string{"services": "vms_config", "networks": "sdn_config", "x-paddock.instance_pool_id": "instance_pool_id"})
	return s, nil
}

// read returns the config, and the absolute folder that its paths start from.
func (src Source) read() (content []byte, dir string, err error) {
	if dir, err = filepath.Abs(src.Dir); err != nil || src.Content != nil {
		return src.Content, dir, err
	}
	file := src.Path
	if !filepath.IsAbs(file) {
		file = filepath.Join(dir, file)
	}
	content, err = yamlfile.ReadFile(file)
	return content, filepath.Dir(file), err
}

// asWritten keeps a name such as 007 or 1.10 from being read as a number.
func asWritten(_ string, n *yaml.Node) {
	if n.Tag != "!!null" {
		n.Tag = "!!str"
	}
}

// A translator fills a Spec from a config.
type translator struct {
	*spec.Spec
	dir string
	// vnets counts the Networks, at the start of the list, that sdn_config makes.
	vnets int
	// taken gives the key that first used each name, alias, MAC and address.
	taken map[string]string
}

// connectionKeys were part of the plugin's model once.
const connectionKeys = "host port user user_realm password node verify_tls image_storage"

func (t *translator) translate(top yamlfile.Object) {
	if version := top.Get("version"); version.Data != nil && version.Data != "1" {
		version.Refuse("this Paddock reads only version 1; write that, or use a newer Paddock")
	}
	for name := range strings.FieldsSeq(connectionKeys) {
		if top.Has(name) {
			top.Get(name).Refuse("a config names no server; remove this key, and set the PROXMOX_* variables or PROXMOX_CONFIG_FILE")
		}
	}
	if top.Has("services") {
		top.Get("services").Refuse("this key belongs in a compose file, whose name must not end in proxmox.yaml; rename the file, or use vms_config")
	}
	t.Pool = yamlfile.Pool(top.Get("instance_pool_id"))
	t.policy(top.Get("x-paddock").Object())
	t.sdn(top)
	t.vms(top)
	for _, name := range top.Names() {
		// Other extensions are a place for anchors, but a misspelt policy must not pass as one.
		if rest, is := strings.CutPrefix(name, "x-"); is && !strings.HasPrefix(strings.ToLower(rest), "pad") {
			top.Get(name)
		}
	}
	top.Done("unknown key; the keys here are instance_pool_id, sdn_config, version, vms_config, x-paddock")
}

func (t *translator) policy(own yamlfile.Object) {
	t.Allow, t.SetupAllow = rules(own, "allow"), rules(own, "setup_allow")
	required := own.Get("profile")
	if t.Profile = required.Text(); t.Profile != "" {
		if _, err := profile.Parse(t.Profile); err != nil {
			required.Refuse("%v", err)
		}
	}
	yamlfile.Tooling(own, t.Spec)
	own.Close()
}

// rules is nil only if the key is missing, so a key that is left empty allows nothing.
func rules(own yamlfile.Object, name string) []string {
	items, texts := own.Get(name).Items(), []string{}
	if !own.Has(name) {
		return nil
	}
	for _, item := range items {
		text, isText := item.Data.(string)
		if !isText {
			item.Refuse("this is not text; write each host in quotes, with no space before its port")
		} else if _, err := allowlist.Parse(text); err != nil {
			item.Refuse("%v", err)
		}
		texts = append(texts, text)
	}
	return texts
}

// claim refuses v if an earlier key has the same thing of this kind.
func (t *translator) claim(v yamlfile.Value, kind, thing string) {
	if first, taken := t.taken[kind+" "+thing]; taken {
		v.Refuse("%s has the %s %q already; give each its own", first, kind, thing)
	} else {
		t.taken[kind+" "+thing] = v.Key
	}
}

// required returns a key that must have a value, such as the example.
func required(o yamlfile.Object, name, example string) yamlfile.Value {
	v := o.Get(name)
	if v.Data == nil {
		v.Refuse("this key is required; write it as in \"%s: %s\"", name, example)
	}
	return v
}
