package kubernetes

import (
	"fmt"
	"strings"
	"testing"

	"paddock/spec"
)

func TestWhatHasNoEquivalentIsListedAtOnce(t *testing.T) {
	from := loadCompose(t, `services:
		  default:
		    build: .
		    pids_limit: 9
		    ulimits: {nofile: 9}
		    devices: [/dev/null]
		    ports: [53/udp]
		    gpus: all
		    depends_on: {other: {condition: service_healthy}}
		  other:
		    <<: *box
		    network_mode: service:third
		    volumes: ["./absent:/data:ro"]
		  third: {<<: *box, tmpfs: [/tmp], platform: linux/amd64, stop_grace_period: 1s}`)
	var got []string
	for _, p := range New(Options{}).Check(t.Context(), from) {
		got = append(got, fmt.Sprint(p.Line, " ", strings.TrimPrefix(p.Key, "services.")))
	}
	contains(t, got, "4 default.build", "5 default.pids_limit", "6 default.ulimits", "7 default.devices", "8 default.ports",
		"default.deploy.resources.reservations.devices", "10 default.depends_on", "13 other.network_mode", "14 other.volumes")
	want(t, "the third service is refused", strings.Contains(fmt.Sprint(got), "third"), false)

	from = loadValues(t, "services: {default: {securityContext: {runAsUsr: 1}, volumes: [{name: root, hostPath: {path: /}}]}}")
	contains(t, New(Options{}).Check(t.Context(), from), "runAsUsr", "hostPath")
	from = loadValues(t, "services: {default: {securityContext: {privileged: no, readOnlyRootFilesystem: Yes}}}")
	want(t, "problems with Helm's words for true and false", len(New(Options{}).Check(t.Context(), from)), 0)
}

func TestSettingsAreChecked(t *testing.T) {
	for variable, value := range map[string]string{
		"INSPECT_HELM_TIMEOUT":   "0",
		"PADDOCK_K8S_LEASE":      "soon",
		"PADDOCK_K8S_REQUESTS":   "gpu=1",
		"PADDOCK_K8S_ALLOW_NODE": "maybe",
		"INSPECT_HELM_LABELS":    "a b",
	} {
		t.Run(variable, func(t *testing.T) {
			t.Setenv(variable, value)
			contains(t, New(Options{}).Available(t.Context()), variable, "set it to")
		})
	}
}

func TestTheRuntimeClass(t *testing.T) {
	native := func(key string, value any) *spec.Spec {
		s := spec.ForImage(labImage)
		s.Cluster.Pods = map[string]spec.Pod{"default": {Spec: map[string]any{key: value}}}
		return s
	}
	for name, c := range map[string]struct {
		spec  *spec.Spec
		class string
	}{
		"compose":                   {loadCompose(t, "services: {default: *box}"), "operators"},
		"compose, with runsc":       {loadCompose(t, "services: {default: {<<: *box, runtime: runsc}}"), "gvisor"},
		"compose, opting out":       {loadCompose(t, "services: {default: {<<: *box, runtime: CLUSTER_DEFAULT}}"), ""},
		"values":                    {loadValues(t, "services: {default: {}}"), "operators"},
		"values, with a class":      {loadValues(t, "services: {default: {runtimeClassName: runc}}"), "runc"},
		"values, opting out":        {loadValues(t, "services: {default: {runtimeClassName: CLUSTER_DEFAULT}}"), ""},
		"a key in another spelling": {native("RuntimeClassName", "kata"), "kata"},
		"a null":                    {native("runtimeClassName", nil), "operators"},
	} {
		b := &c.spec.Boxes[0]
		want(t, name+", as it is checked", orEmpty(chooseRuntimeClass(c.spec, b, "operators")), c.class)
		operator := &cluster{settings: &settings{Options: Options{RuntimeClass: "operators"}}}
		s := &sandbox{plan: &plan{spec: c.spec}, run: &clusterRun{cluster: operator}}
		want(t, name+", as it starts", s.boxPod(b, identity{}).runtimeClass(), c.class)
	}
}
