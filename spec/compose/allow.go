package compose

import (
	"fmt"
	"slices"

	"paddock/internal/config/yamlfile"
	"paddock/internal/gateway/allowlist"
	"paddock/spec"
)

// k8sKeys are the two spellings of the Kubernetes plugin's extension.
var k8sKeys = []string{"x-inspect_k8s_sandbox", "x-k8s"}

// list reads a list of text. It is nil only if the key is missing, so a key
// that is left empty allows nothing.
func (t *translator) list(extension any, parent, name string) []string {
	settings, _ := extension.(map[string]any)
	value, stated := settings[name]
	if !stated {
		return nil
	}
	key, texts := parent+"."+name, []string{}
	items, isList := value.([]any)
	if !isList && value != nil {
		t.refuse(key, "this must be a list, such as [packages.example]")
	}
	for i, item := range items {
		text, isText := item.(string)
		if !isText {
			t.refuseItem(key, i, "%v is not text; write each host in quotes, with no space before its port", item)
			return texts
		}
		texts = append(texts, text)
	}
	return texts
}

func (t *translator) refuseItem(key string, index int, format string, args ...any) {
	t.Origin.Refused = append(t.Origin.Refused, t.Origin.Item(key, index, format, args...))
}

func (t *translator) allowlists() {
	own := t.project.Extensions["x-paddock"]
	t.Allow, t.SetupAllow = t.list(own, "x-paddock", "allow"), t.list(own, "x-paddock", "setup_allow")
	settings, _ := own.(map[string]any)
	if settings["profile"] != nil {
		t.Profile = fmt.Sprint(settings["profile"])
	}
	keys := yamlfile.Value{Origin: &t.Origin, Key: "x-paddock", Data: settings}.Object()
	yamlfile.Tooling(keys, t.Spec)
	t.Cold = !keys.Get("warm").Switch(true)
	for i := range t.Boxes {
		b := &t.Boxes[i]
		b.Allow = t.list(t.project.Services[b.Name].Extensions["x-paddock"], b.Key("x-paddock"), "allow")
	}
	if t.project.Extensions[k8sKeys[0]] != nil && t.project.Extensions[k8sKeys[1]] != nil {
		t.refuse(k8sKeys[1], "this is another name for %s; keep one", k8sKeys[0])
	}
	for _, key := range k8sKeys {
		rules := t.k8sRules(key)
		switch {
		case rules == nil:
		case t.Allow != nil:
			t.note(key, "its allowlist is ignored: x-paddock.allow takes its place")
		case slices.ContainsFunc(t.Boxes, func(b spec.Box) bool { return t.Online(&b) || b.NetworkMode == "host" }):
			t.Allow = rules
		case len(rules) > 0:
			t.Cluster.Allow = rules
			t.noteOffCluster(key, "its allowlist is ignored: under Docker no service here has a way out; use x-paddock.allow to give one")
		}
	}
}

// k8sRules returns nil if the extension states no allowlist.
func (t *translator) k8sRules(key string) []string {
	domains, entities := t.list(t.project.Extensions[key], key, "allow_domains"), t.list(t.project.Extensions[key], key, "allow_entities")
	if domains == nil && entities == nil {
		return nil
	}
	rules := []string{}
	for i, domain := range domains {
		if _, err := allowlist.Parse(domain); err != nil {
			t.refuseItem(key+".allow_domains", i, "%v", err)
		} else {
			rules = append(rules, allowlist.FromKubernetes(domain)...)
		}
	}
	for i, entity := range entities {
		more, err := allowlist.FromEntity(entity)
		if err != nil {
			t.refuseItem(key+".allow_entities", i, "%v", err)
		}
		rules = append(rules, more...)
	}
	return rules
}
