package compose

import (
	"maps"
	"slices"

	"paddock/internal/gateway/allowlist"
)

func (t *translator) refuseOffCluster(key, format string, args ...any) {
	t.Cluster.Needed = append(t.Cluster.Needed, t.Origin.Problem(key, format, args...))
}

func (t *translator) noteOffCluster(key, message string) {
	t.Cluster.Ignored = append(t.Cluster.Ignored, t.Origin.Problem(key, "%s", message))
}

// cluster reads the parts of the Kubernetes plugin's extension that are about pods.
func (t *translator) cluster() {
	const ignored = "ignored: it applies to Kubernetes"
	everyPod := map[string]any{}
	for _, key := range k8sKeys {
		settings, _ := t.project.Extensions[key].(map[string]any)
		for _, setting := range [][2]string{
			{"service_account_name", "serviceAccountName"}, {"automount_service_account_token", "automountServiceAccountToken"}, {"service_account_create", ""},
		} {
			value := settings[setting[0]]
			if value == nil {
				continue
			} else if setting[1] != "" {
				everyPod[setting[1]] = value
			} else if name, _ := settings["service_account_name"].(string); value == true && name != "" {
				t.Cluster.Account = name
			} else if value != false {
				t.refuse(key+"."+setting[0], "this must be false, or true with a service_account_name beside it")
			}
			t.noteOffCluster(key+"."+setting[0], ignored)
		}
	}
	for _, b := range t.Boxes {
		pod := t.Cluster.Pods[b.Name]
		pod.Spec, pod.Container = maps.Clone(everyPod), map[string]any{}
		for _, key := range k8sKeys {
			settings, _ := t.project.Services[b.Name].Extensions[key].(map[string]any)
			for name, to := range map[string]map[string]any{"resources": pod.Container, "volumeMounts": pod.Container, "volumes": pod.Spec} {
				if settings[name] == nil {
					continue
				} else if to[name] = settings[name]; name == "resources" {
					t.noteOffCluster(b.Key(key+"."+name), ignored)
				} else {
					t.refuseOffCluster(b.Key(key+"."+name), "only a Kubernetes cluster can honour this; remove it to run the file here")
				}
			}
		}
		t.Cluster.Pods[b.Name] = pod
	}
}

// placeK8sRules gives the rules that came from the Kubernetes plugin's extension their lines.
func (t *translator) placeK8sRules() {
	const own = "x-paddock.allow"
	for _, key := range k8sKeys {
		if t.Origin.Lines[own] > 0 || t.Origin.Lines[key] == 0 {
			continue
		}
		for _, name := range []string{"allow_domains", "allow_entities"} {
			settings, _ := t.project.Extensions[key].(map[string]any)
			items, _ := settings[name].([]any)
			for i, item := range items {
				text, _ := item.(string)
				rules, _ := allowlist.FromEntity(text)
				if name == "allow_domains" {
					rules = allowlist.FromKubernetes(text)
				}
				t.Origin.Items[own] = append(t.Origin.Items[own], slices.Repeat([]int{t.Origin.Item(key+"."+name, i, "").Line}, len(rules))...)
			}
		}
	}
}
