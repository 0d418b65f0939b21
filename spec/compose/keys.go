package compose

import (
	"maps"
	"slices"
	"strings"
)

// A rule says what becomes of a key. One with children passes the question on
// to them, where "*" stands for any name.
type rule struct {
	children map[string]*rule
	ignored  string // why the key is harmless
}

// keys builds a rule from the names of honoured keys, and further rules.
func keys(honoured string, more ...map[string]*rule) *rule {
	r := &rule{children: map[string]*rule{}}
	for name := range strings.FieldsSeq(honoured) {
		r.children[name] = new(rule)
	}
	for _, m := range more {
		maps.Copy(r.children, m)
	}
	return r
}

func ignore(names, why string) map[string]*rule {
	m := map[string]*rule{}
	for name := range strings.FieldsSeq(names) {
		m[name] = &rule{ignored: why}
	}
	return m
}

func each(r *rule) *rule { return &rule{children: map[string]*rule{"*": r}} }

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
	map[string]*rule{
		"build": keys("context dockerfile dockerfile_inline target network args labels no_cache pull",
			ignore("cache_from cache_to tags provenance sbom", noEffect)),
		"deploy": keys("replicas", ignore("labels mode placement update_config rollback_config endpoint_mode", noEffect), map[string]*rule{
			"resources": keys("", map[string]*rule{
				"limits":       keys("cpus memory pids"),
				"reservations": keys("memory devices", ignore("cpus", noEffect)),
			}),
		}),
		"networks": each(keys("aliases ipv4_address", ignore("priority gw_priority", noEffect))),
		"volumes": keys("type source target read_only consistency", map[string]*rule{
			"bind":   keys("create_host_path", ignore("selinux", "the host's files are not relabelled")),
			"volume": keys("nocopy"),
			"tmpfs":  keys("size mode"),
		}),
		"storage_opt":           keys("size"),
		"x-paddock":             keys("allow disk_limit vm"),
		"x-inspect_k8s_sandbox": k8sServiceKeys,
		"x-k8s":                 k8sServiceKeys,
	},
)

var (
	k8sServiceKeys = keys("volumes volumeMounts", map[string]*rule{"resources": keys("requests limits")})
	k8sFileKeys    = keys("allow_domains allow_entities service_account_name service_account_create automount_service_account_token")
)

var fileKeys = keys("version name include", map[string]*rule{
	"services": each(serviceKeys),
	"networks": each(keys("name internal driver external enable_ipv6", ignore("attachable labels", noEffect), map[string]*rule{
		"ipam": keys("driver", map[string]*rule{"config": keys("subnet gateway")}),
	})),
	"volumes":                  each(keys("name driver external", ignore("labels", noEffect))),
	"secrets":                  each(keys("name file environment content x-#value", ignore("labels", noEffect))),
	"configs":                  each(keys("name file environment content", ignore("labels", noEffect))),
	"x-paddock":                keys("allow setup_allow profile tools commands instance_pool_id"),
	"x-inspect_docker_sandbox": keys("unsafe_allow_writable_host_mounts", ignore("project_prefix", "Paddock names its own sandboxes")),
	"x-inspect_k8s_sandbox":    k8sFileKeys,
	"x-k8s":                    k8sFileKeys,
})

func (t *translator) checkKeys(model map[string]any) { t.checkKey(fileKeys, "", model) }

func (t *translator) checkKey(r *rule, key string, value any) {
	if r.ignored != "" {
		t.note(key, "ignored: %s", r.ignored)
	}
	if r.children == nil {
		return
	}
	const notKeys = "this must hold keys and their values, indented below it"
	extension := strings.HasPrefix(key[strings.LastIndexByte(key, '.')+1:], "x-")
	switch v := value.(type) {
	case []any:
		if extension {
			t.refuse(key, notKeys)
		}
		for _, item := range v {
			t.checkKey(r, key, item)
		}
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(v)) {
			if child := t.child(r, key, name); child != nil {
				t.checkKey(child, join(key, name), v[name])
			}
		}
	case nil:
	default:
		if extension {
			t.refuse(key, notKeys)
		}
	}
}

// child returns the rule for name below r, or refuses the key and returns nil.
func (t *translator) child(r *rule, key, name string) *rule {
	if child := r.children[name]; child != nil {
		return child
	} else if child := r.children["*"]; child != nil {
		return child
	}
	spelled := strings.NewReplacer("_", "", "-", "").Replace(strings.ToLower(name))
	switch {
	case strings.HasSuffix(key, "x-paddock"):
		t.refuse(join(key, name), "unknown key under x-paddock; the keys here are %s", strings.Join(slices.Sorted(maps.Keys(r.children)), ", "))
	case strings.HasPrefix(spelled, "xpad"):
		// A misspelt policy must not pass as somebody else's extension.
		t.refuse(join(key, name), "Paddock reads only x-paddock, at the top of the file or in a service; correct or move this key")
	case strings.HasPrefix(spelled, "xinspectk8s"), spelled == "xk8s":
		t.refuse(join(key, name), "this is spelt x-inspect_k8s_sandbox, and goes at the top of the file or in a service; correct or move it")
	case strings.HasPrefix(name, "x-"):
	default:
		t.refuse(join(key, name), unknownKey)
	}
	return nil
}

// checkWrittenKeys is checkKeys for a file that did not load, from its lines.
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
