// Package proxmox loads the config model of inspect-proxmox-sandbox, written as
// YAML or JSON, into a spec of virtual machines.
//
// A key that the model lacks is refused with its line, as is every value that a
// server would refuse later.
package proxmox

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"paddock/internal/config/extension"
	"paddock/internal/config/yamlfile"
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
		_, _ = yamlfile.ParseNumbered(content, &origin, nil) // The loader that gets the file reports any error.
	}
	return origin.Lines["vms_config"]+origin.Lines["sdn_config"] > 0 && origin.Lines["services"] == 0
}

// A Source is a config, in a file or not.
type Source struct {
	// Path is the file to read. If Content is set, Path only names it in messages.
	Path    string
	Content []byte
	// Dir is the directory that a relative Path, and the paths in Content,
	// start from. Empty means the working directory.
	Dir string
}

// Load returns the spec that src describes. An error is a *spec.Error.
func Load(src Source) (*spec.Spec, error) {
	s := &spec.Spec{Strangers: true, Origin: spec.Origin{File: src.Path, Keys: map[string]string{}}}
	content, dir, err := src.read()
	if err != nil {
		return nil, s.Origin.Refuse(spec.Problem{Message: err.Error()})
	}
	documents, err := yamlfile.ParseNumbered(content, &s.Origin, yamlfile.KeepAsText)
	if err != nil {
		return nil, err
	}
	document, err := yamlfile.OnlyDocument(documents, &s.Origin, "a Proxmox config")
	if err != nil {
		return nil, err
	}
	var model any
	if err := document.Decode(&model); err != nil {
		return nil, s.Origin.Refuse(spec.Problem{Line: 1, Message: err.Error()})
	}
	if _, hasKeys := model.(map[string]any); !hasKeys {
		const message = `a Proxmox config holds named keys and their values; start it with "vms_config:"`
		return nil, s.Origin.Refuse(spec.Problem{Message: message})
	}
	t := translator{Spec: s, dir: dir, firstUse: map[string]string{}}
	t.translate(yamlfile.Value{Origin: &s.Origin, Data: model}.Object())
	if err := s.Origin.Refuse(s.Origin.Refused...); err != nil {
		return nil, err
	}
	s.Origin.Keys["services"] = "vms_config"
	s.Origin.Keys["networks"] = "sdn_config"
	s.Origin.Keys["x-paddock.instance_pool_id"] = "instance_pool_id"
	return s, nil
}

// read returns the config, and the absolute directory that its paths start from.
func (src Source) read() (content []byte, dir string, err error) {
	dir, err = filepath.Abs(src.Dir)
	if err != nil || src.Content != nil {
		return src.Content, dir, err
	}
	file := yamlfile.Resolve(dir, src.Path)
	content, err = yamlfile.ReadFile(file)
	return content, filepath.Dir(file), err
}

// A translator fills a Spec from a config.
type translator struct {
	*spec.Spec
	dir string
	// vnets counts the Networks, at the start of the list, that sdn_config makes.
	vnets int
	// firstUse has the key that first used each name, alias, MAC and address.
	firstUse map[string]string
}

// connectionKeys name a server. Old versions of the plugin had them in the config.
var connectionKeys = []string{"host", "port", "user", "user_realm", "password", "node", "verify_tls", "image_storage"}

func (t *translator) translate(top yamlfile.Object) {
	if version := top.Get("version"); version.Data != nil && version.Data != "1" {
		version.Refuse("this Paddock reads only version 1; write that, or use a newer Paddock")
	}
	for _, name := range connectionKeys {
		if top.Has(name) {
			top.Get(name).Refuse("a config names no server; remove this key, and set the PROXMOX_* variables or PROXMOX_CONFIG_FILE")
		}
	}
	if top.Has("services") {
		top.Get("services").Refuse(
			"this key belongs in a compose file, whose name must not end in proxmox.yaml; rename the file, or use vms_config")
	}
	t.Pool = extension.ReadPool(top.Get("instance_pool_id"))
	extension.Proxmox.ReadSandbox(top.Get(extension.Key)).Apply(t.Spec)
	t.readSDN(top)
	t.readVMs(top)
	for _, name := range top.Names() {
		// Other extensions are a place for anchors, but a misspelt policy must not pass as one.
		if rest, isExtension := strings.CutPrefix(name, "x-"); isExtension && !strings.HasPrefix(strings.ToLower(rest), "pad") {
			top.Get(name) // Reading the key accepts it.
		}
	}
	top.RefuseUnread("unknown key; the keys here are instance_pool_id, sdn_config, version, vms_config, x-paddock")
}

// requireUnique refuses v if an earlier key has the same text for the same kind of thing, such as "MAC".
func (t *translator) requireUnique(v yamlfile.Value, kind, text string) {
	id := kind + " " + text
	if first, used := t.firstUse[id]; used {
		v.Refuse("%s has the %s %q already; give each its own", first, kind, text)
		return
	}
	t.firstUse[id] = v.Key
}

// required returns the value of a key, and refuses a missing one with a message that shows the example.
func required(o yamlfile.Object, name, example string) yamlfile.Value {
	v := o.Get(name)
	if v.Data == nil {
		v.Refuse("this key is required; write it as in \"%s: %s\"", name, example)
	}
	return v
}
