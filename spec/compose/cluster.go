package compose

import (
	"maps"
	"slices"

	"paddock/internal/config/extension"
	"paddock/internal/config/yamlfile"
	"paddock/internal/gateway/allowlist"
	"paddock/spec"
)

// k8sKeys are the two spellings of the extension of Inspect's Kubernetes plugin.
var k8sKeys = []string{"x-inspect_k8s_sandbox", "x-k8s"}

const k8sOnly = "ignored: it applies to Kubernetes"

// refuseOffCluster records a problem for every backend but Kubernetes.
func (t *translator) refuseOffCluster(key, format string, args ...any) {
	t.Cluster.Needed = append(t.Cluster.Needed, t.Origin.Problem(key, format, args...))
}

// noteOffCluster records a note for every backend but Kubernetes.
func (t *translator) noteOffCluster(key, message string) {
	t.Cluster.Ignored = append(t.Cluster.Ignored, t.Origin.Problem(key, "%s", message))
}

// readK8sExtension reads the Kubernetes plugin's extension. The boxes, the networks and x-paddock must have been read.
func (t *translator) readK8sExtension() {
	if t.project.Extensions[k8sKeys[0]] != nil && t.project.Extensions[k8sKeys[1]] != nil {
		t.refuse(k8sKeys[1], "this is another name for %s; keep one", k8sKeys[0])
	}
	everyPod := map[string]any{}
	for _, key := range k8sKeys {
		settings := t.extensionValue("", t.project.Extensions, key).Object()
		t.readK8sAllowlist(settings)
		t.readServiceAccount(settings, everyPod)
	}
	for i := range t.Boxes {
		t.readPod(&t.Boxes[i], everyPod)
	}
}

func (t *translator) readK8sAllowlist(settings yamlfile.Object) {
	rules, lines := t.k8sRules(settings)
	if rules == nil {
		return
	}
	// Later problems with a rule are reported under this key, so it gets the line that each rule came from.
	const allowKey = "x-paddock.allow"
	if t.Origin.Lines[allowKey] == 0 && len(lines) > 0 {
		t.Origin.Items[allowKey] = append(t.Origin.Items[allowKey], lines...)
	}
	isOnline := func(b spec.Box) bool { return t.Online(&b) || b.NetworkMode == "host" }
	switch {
	case t.Allow != nil:
		t.note(settings.Key, "its allowlist is ignored: x-paddock.allow takes its place")
	case slices.ContainsFunc(t.Boxes, isOnline):
		t.Allow = rules
	case len(rules) > 0:
		t.Cluster.Allow = rules
		t.noteOffCluster(settings.Key,
			"its allowlist is ignored: under Docker no service here has a way out; use x-paddock.allow to give one")
	}
}

// k8sRules returns the extension's allowlist as Paddock's rules, with the line of each.
// The rules are nil if the extension states no allowlist.
func (t *translator) k8sRules(settings yamlfile.Object) (rules []string, lines []int) {
	if !settings.Has("allow_domains") && !settings.Has("allow_entities") {
		return nil, nil
	}
	rules = []string{}
	translate := func(name string, toRules func(string) ([]string, error)) {
		list := settings.Get(name)
		for i, item := range extension.ReadHosts(settings, name) {
			translated, err := toRules(item)
			if err != nil {
				list.RefuseItem(i, "%v", err)
			}
			for _, rule := range translated {
				rules = append(rules, rule)
				lines = append(lines, t.Origin.Item(list.Key, i, "").Line)
			}
		}
	}
	translate("allow_domains", domainRules)
	translate("allow_entities", allowlist.FromEntity)
	return rules, lines
}

func domainRules(domain string) ([]string, error) {
	if _, err := allowlist.Parse(domain); err != nil {
		return nil, err
	}
	return allowlist.FromKubernetes(domain), nil
}

// readServiceAccount reads the keys about the pods' service account, and adds to the spec of every pod.
func (t *translator) readServiceAccount(settings yamlfile.Object, everyPod map[string]any) {
	name := settings.Get("service_account_name")
	automount := settings.Get("automount_service_account_token")
	create := settings.Get("service_account_create")
	if name.Data != nil {
		everyPod["serviceAccountName"] = name.Data
	}
	if automount.Data != nil {
		everyPod["automountServiceAccountToken"] = automount.Data
	}
	account, _ := name.Data.(string)
	if create.Data == true && account != "" {
		t.Cluster.Account = account
	} else if create.Data != nil && create.Data != false {
		create.Refuse("this must be false, or true with a service_account_name beside it")
	}
	for _, v := range []yamlfile.Value{name, automount, create} {
		if v.Data != nil {
			t.noteOffCluster(v.Key, k8sOnly)
		}
	}
}

// readPod reads the extension in a service.
func (t *translator) readPod(b *spec.Box, everyPod map[string]any) {
	const needsCluster = "only a Kubernetes cluster can honour this; remove it to run the file here"
	pod := t.Cluster.Pods[b.Name]
	pod.Spec = maps.Clone(everyPod)
	pod.Container = map[string]any{}
	for _, key := range k8sKeys {
		settings := t.extensionValue("services."+b.Name, t.project.Services[b.Name].Extensions, key).Object()
		if v := settings.Get("resources"); v.Data != nil {
			pod.Container["resources"] = v.Data
			t.noteOffCluster(v.Key, k8sOnly)
		}
		if v := settings.Get("volumeMounts"); v.Data != nil {
			pod.Container["volumeMounts"] = v.Data
			t.refuseOffCluster(v.Key, needsCluster)
		}
		if v := settings.Get("volumes"); v.Data != nil {
			pod.Spec["volumes"] = v.Data
			t.refuseOffCluster(v.Key, needsCluster)
		}
	}
	t.Cluster.Pods[b.Name] = pod
}
