package compose

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"paddock/internal/config/extension"
	"paddock/internal/config/yamlfile"
)

// A keyRule says whether a key is honoured or ignored. A rule with children also lists
// the keys that may be below it, where "*" stands for any name. All other keys are refused.
type keyRule struct {
	children map[string]*keyRule
	ignored  string // If it is not empty, the key is ignored for this reason.
}

// keys builds a rule from the names of honoured keys, separated by spaces, and the rules of further keys.
func keys(honoured string, more ...map[string]*keyRule) *keyRule {
	r := &keyRule{children: map[string]*keyRule{}}
	for name := range strings.FieldsSeq(honoured) {
		r.children[name] = new(keyRule)
	}
	for _, m := range more {
		maps.Copy(r.children, m)
	}
	return r
}

// ignore returns the rules for keys that are ignored for one reason.
func ignore(names, why string) map[string]*keyRule {
	m := map[string]*keyRule{}
	for name := range strings.FieldsSeq(names) {
		m[name] = &keyRule{ignored: why}
	}
	return m
}

// each returns the rule for a mapping whose keys the user chooses, such as services.
func each(r *keyRule) *keyRule { return &keyRule{children: map[string]*keyRule{"*": r}} }

const (
	noEffect   = "it does not change what runs in the sandbox"
	unknownKey = "Paddock does not know or cannot honour this key; check its spelling, or remove it"
)

var serviceKeys = keys(`
	image pull_policy platform entrypoint command init tty stdin_open restart extends profiles scale
	environment env_file user group_add working_dir labels label_file container_name x-default x-local
	cap_add cap_drop privileged security_opt runtime pid ipc cgroup sysctls devices gpus
	cpus cpuset cpu_shares cpu_quota cpu_period mem_limit memswap_limit mem_reservation pids_limit shm_size ulimits
	read_only tmpfs secrets configs hostname domainname network_mode links extra_hosts dns dns_search dns_opt
	ports expose depends_on healthcheck stop_grace_period stop_signal`,
	ignore("annotations attach develop logging", noEffect),
	map[string]*keyRule{
		"build": keys("context dockerfile dockerfile_inline target network args labels no_cache pull",
			ignore("cache_from cache_to tags provenance sbom", noEffect)),
		"deploy": keys("replicas",
			ignore("labels mode placement update_config rollback_config endpoint_mode", noEffect),
			map[string]*keyRule{
				"resources": keys("", map[string]*keyRule{
					"limits":       keys("cpus memory pids"),
					"reservations": keys("memory devices", ignore("cpus", noEffect)),
				}),
			}),
		"networks": each(keys("aliases ipv4_address", ignore("priority gw_priority", noEffect))),
		"volumes": keys("type source target read_only consistency", map[string]*keyRule{
			"bind":   keys("create_host_path", ignore("selinux", "the host's files are not relabelled")),
			"volume": keys("nocopy"),
			"tmpfs":  keys("size mode"),
		}),
		"storage_opt":           keys("size"),
		"x-paddock":             keys(strings.Join(extension.BoxKeys(), " ")),
		"x-inspect_k8s_sandbox": k8sServiceKeys,
		"x-k8s":                 k8sServiceKeys,
	},
)

var (
	k8sServiceKeys = keys("volumes volumeMounts", map[string]*keyRule{"resources": keys("requests limits")})
	k8sFileKeys    = keys("allow_domains allow_entities service_account_name service_account_create automount_service_account_token")
)

var fileKeys = keys("version name include", map[string]*keyRule{
	"services": each(serviceKeys),
	"networks": each(keys("name internal driver external enable_ipv6", ignore("attachable labels", noEffect), map[string]*keyRule{
		"ipam": keys("driver", map[string]*keyRule{"config": keys("subnet gateway")}),
	})),
	"volumes":                  each(keys("name driver external", ignore("labels", noEffect))),
	"secrets":                  each(keys("name file environment content x-#value", ignore("labels", noEffect))),
	"configs":                  each(keys("name file environment content", ignore("labels", noEffect))),
	"x-paddock":                keys(strings.Join(extension.SandboxKeys(), " ")),
	"x-inspect_docker_sandbox": keys("unsafe_allow_writable_host_mounts", ignore("project_prefix", "Paddock names its own sandboxes")),
	"x-inspect_k8s_sandbox":    k8sFileKeys,
	"x-k8s":                    k8sFileKeys,
})

// checkKeys notes or refuses every key of the model that is not honoured.
func (t *translator) checkKeys(model map[string]any) { t.checkKey(fileKeys, "", model) }

func (t *translator) checkKey(r *keyRule, key string, value any) {
	if r.ignored != "" {
		t.note(key, "ignored: %s", r.ignored)
	}
	if r.children == nil {
		return
	}
	const notKeys = "this must hold keys and their values, indented below it"
	isExtension := strings.HasPrefix(key[strings.LastIndexByte(key, '.')+1:], "x-")
	switch v := value.(type) {
	case []any:
		if isExtension {
			t.refuse(key, notKeys)
		}
		for _, item := range v {
			t.checkKey(r, key, item)
		}
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(v)) {
			if child := t.childRule(r, key, name); child != nil {
				t.checkKey(child, joinKey(key, name), v[name])
			}
		}
	case nil:
	default:
		if isExtension {
			t.refuse(key, notKeys)
		}
	}
}

// childRule returns the rule for name below r, or refuses the key and returns nil.
func (t *translator) childRule(r *keyRule, key, name string) *keyRule {
	if child := cmp.Or(r.children[name], r.children["*"]); child != nil {
		return child
	}
	normalised := strings.NewReplacer("_", "", "-", "").Replace(strings.ToLower(name))
	switch {
	case strings.HasSuffix(key, extension.Key):
		// Package extension records the same problem, but sees neither a file that fails to load nor a disabled service.
		t.refuse(joinKey(key, name), "%s", yamlfile.UnknownKey(slices.Collect(maps.Keys(r.children))))
	case strings.HasPrefix(normalised, "xpad"):
		// A misspelt policy must not pass as somebody else's extension.
		t.refuse(joinKey(key, name), "Paddock reads only x-paddock, at the top of the file or in a service; correct or move this key")
	case strings.HasPrefix(normalised, "xinspectk8s"), normalised == "xk8s":
		t.refuse(joinKey(key, name),
			"this is spelt x-inspect_k8s_sandbox, and goes at the top of the file or in a service; correct or move it")
	case strings.HasPrefix(name, "x-"):
		// Other extensions are accepted, and mean nothing to Paddock.
	default:
		t.refuse(joinKey(key, name), unknownKey)
	}
	return nil
}

// checkWrittenKeys is checkKeys for a file that did not load. It rebuilds the model from the keys that have lines.
func (t *translator) checkWrittenKeys() {
	model := map[string]any{}
	for key := range t.Origin.Lines {
		at := model
		for name := range strings.SplitSeq(key, ".") {
			if at[name] == nil {
				at[name] = map[string]any{}
			}
			at = at[name].(map[string]any)
		}
	}
	t.checkKeys(model)
}
