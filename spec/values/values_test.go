package values

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"paddock/internal/gateway/topology"
	"paddock/internal/testing/tier"
	"paddock/spec"
)

// load returns a spec, and all that would stop it.
func load(t *testing.T, text string) (*spec.Spec, string) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "values.yaml"), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	s, err := Load(dir, "values.yaml")
	if err == nil {
		_, problems := topology.Build(s, topology.Options{})
		err = s.Origin.Refuse(append(s.On(false).Check(), problems...)...)
	}
	if err != nil {
		return s, err.Error()
	}
	return s, ""
}

func same(t *testing.T, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\ngot  %+v\nwant %+v", what, got, want)
	}
}

func TestTheChartsDefaults(t *testing.T) {
	s, refused := load(t, "# nothing\n")
	same(t, "refused", refused, "")
	same(t, "boxes", s.Boxes, []spec.Box{{
		Name: "default", Image: "python:3.12-bookworm", Entrypoint: []string{"tail", "-f", "/dev/null"},
		Hostname: "agent-env-paddock-default-0",
		Env:      map[string]string{"AGENT_ENV": "agent-env-paddock"}, Limits: spec.Limits{CPUs: 0.5, Memory: 2 << 30},
		Security: spec.Security{Runtime: "runsc"}, Health: &spec.Health{Disabled: true},
	}})
	for _, cleared := range []string{"null", "[]"} {
		s, _ = load(t, "services: {default: {args: [a], command: "+cleared+"}}")
		same(t, "command: "+cleared, [][]string{s.Boxes[0].Entrypoint, s.Boxes[0].Command}, [][]string{nil, {"a"}})
	}
}

func TestAService(t *testing.T) {
	s, refused := load(t, `
global: {fullnameOverride: f}
volumes: {shared: {}}
services:
  web:
    image: i
    command: [run, $(B), $$(B), $(UNSET), 8]
    env: [{name: A, value: 1}, {name: B, value: $(A)0}]
    workingDir: /w
    imagePullPolicy: Never
    runtimeClassName: CLUSTER_DEFAULT
    additionalDnsRecords: [site.test]
    resources: {limits: {cpu: 100m, memory: 0.2G, nvidia.com/gpu: 1}, requests: {memory: 1Mi, cpu: 0.1}}
    securityContext:
      {runAsUser: 7, runAsGroup: 0, runAsNonRoot: yes, allowPrivilegeEscalation: false,
       readOnlyRootFilesystem: true, capabilities: {drop: [all]}}
    readinessProbe: {httpGet: {port: 80, path: up, scheme: HTTPS}, initialDelaySeconds: 2}
    volumes: ["shared:/s", {name: m, emptyDir: {medium: Memory, sizeLimit: 1Ki}}]
    volumeMounts: [{name: m, mountPath: /m}]
    initContainers: [{name: a, image: i}, {name: b, image: i}]
`)
	same(t, "refused", refused, "")
	same(t, "the box", *s.Box("web"), spec.Box{
		Name: "web", Image: "i", Pull: spec.PullNever, Entrypoint: []string{"run", "10", "$(B)", "$(UNSET)", "8"},
		WorkDir: "/w", Hostname: "f-web-0",
		Env: map[string]string{"AGENT_ENV": "f", "A": "1", "B": "10"}, User: "7:0", ReadOnly: true,
		Limits: spec.Limits{CPUs: 0.1, Memory: 2e8, Reservation: 1 << 20},
		Security: spec.Security{
			NoNewPrivileges: true, CapDrop: []string{"ALL"}, GPUs: []spec.GPU{{Driver: "nvidia", Count: 1, Capabilities: []string{"gpu"}}},
		},
		Networks: []spec.Attachment{{Network: "default", Aliases: []string{"site.test", "f-web"}}},
		Health: &spec.Health{
			URL: "https://localhost:80/up", Delay: 2 * time.Second, Interval: 10 * time.Second, Timeout: time.Second,
			StartPeriod: readyTime, Retries: 1,
		},
		Mounts: []spec.Mount{
			{Kind: spec.MountVolume, Source: "shared", Target: "/s", NoCopy: true},
			{Kind: spec.MountTmpfs, Target: "/m", Options: []string{"exec", "size=1024"}},
		},
		DependsOn: []spec.Dependency{{Box: "web-init-b", Condition: spec.Completed}},
	})
	same(t, "the order of init containers", s.Box("web-init-b").DependsOn,
		[]spec.Dependency{{Box: "web-init-a", Condition: spec.Completed}})
}

func TestWhoReachesWhat(t *testing.T) {
	const services = "services: {default: {networks: [a]}, x: {image: i, networks: [a]}, " +
		"y: {image: i}, z: {image: i, networkIsolated: true}}\n"
	for _, c := range []struct{ text, want string }{
		{services, "default[default][] x[default][] y[default][] z[][]"},
		{services + "networks: {a: {}}", "default[a][] x[a][] y[][] z[][]"},
		{services + "networks: {a: {}}\nallowDomains: [a.test]", "default[a][a.test] x[a][a.test] y[only_y][a.test] z[][]"},
		{
			"allowDomains: [a.test, b.test]\nallowDomainsPorts: [{port: 22, domain: a.test}, {port: 443, protocol: udp}]",
			"default[default][a.test b.test a.test:22 a.test:22/udp a.test:443/udp b.test:443/udp]",
		},
		{"allowDomainsPorts: [{port: 22}]", "default[][]"},
		{"allowCIDR: [203.0.113.0/24]", "default[default][203.0.113.0/24:* 203.0.113.0/24:*/udp]"},
		{"allowDomains: ['*']", "default[default][*:* *:*/udp]"},
		{"allowEntities: [world]", "default[default][*:* *:*/udp]"},
	} {
		text, want := c.text, c.want
		s, refused := load(t, text)
		plan, _ := topology.Build(s, topology.Options{})
		var got []string
		for i, b := range s.Boxes {
			var networks []string
			for _, a := range b.Networks {
				networks = append(networks, a.Network)
			}
			got = append(got, fmt.Sprintf("%s%v%v", b.Name, networks, plan.Rules[b.Name]))
			same(t, text+": on an open network", plan.Spec.Online(&plan.Spec.Boxes[i]), false)
		}
		same(t, text, refused+strings.Join(got, " "), want)
	}
}

func TestPaddocksOwnKeys(t *testing.T) {
	s, refused := load(t, "allowDomains: [a.test]\nx-paddock: {setup_allow: [b.test], profile: N1, warm: no}\n---\n")
	same(t, "refused", refused, "")
	same(t, "the settings", []any{s.Allow, s.SetupAllow, s.Profile, s.Cold}, []any{[]string{"a.test"}, []string{"b.test"}, "N1", true})
}

func TestRefusals(t *testing.T) {
	const service = "services:\n  default:\n    "
	for text, want := range map[string]string{
		"allowDomain: [a.test]":                                      "values.yaml:1: allowDomain: the chart has no such key",
		"allowDomains:\n- a.test\n- https://b.test":                  `values.yaml:3: allowDomains: "https://b.test": a rule names a host`,
		"allowDomains: [a.test]\nallowCIDR:\n- 10.0.0.0/8":           "values.yaml:3: allowDomains: \"10.0.0.0/8:*\": an eval cannot admit",
		"allowEntities: world":                                       "must be a list",
		"allowEntities: [kube-apiserver]":                            "part of a cluster",
		"allowDomainsPorts: [{port: 1, domain: a.test}]":             "is not in allowDomains",
		"allowDomains: [a.test]\nallowDomainsPorts: [{port: 70000}]": "1 to 65535",
		"automountServiceAccountToken: true":                         "only a Kubernetes cluster",
		"additionalResources: [{kind: Secret}]":                      "only a Kubernetes cluster",
		"services: {web: {command: [x]}}":                            "services.web.image: the service needs an image",
		"services: {web: {image: i, ports: [{port: 80}]}}":           "keep neighbours to these ports",
		"networks: {a: {}}\n" + service + "networks: [b]":            `there is no network "b"`,
		service + "workingDir: here":                                 "values.yaml:3: services.default.workingDir:",
		service + "command: tail -f":                                 "must be a list",
		service + "resources: {limits: {memory: 2GB}}":               "not a quantity",
		service + "env: [{name: A, valueFrom: {}}]":                  "env.valueFrom",
		service + "volumes: [{name: h, hostPath: {path: /}}]":        "volumes.hostPath",
		service + "volumes: ['absent:/a']":                           `there is no volume "absent"`,
		service + "securityContext: {runAsNonRoot: true}":            "needs a runAsUser",
		service + "readinessProbe: {grpc: {port: 1}}":                "a probe needs",
		"- a list":        "must hold keys",
		"a: 1\n---\nb: 2": "one document",
		"a: [":            "not valid YAML",
	} {
		if _, refused := load(t, text); !strings.Contains(refused, want) {
			t.Errorf("%q:\ngot  %s\nwant %s", text, refused, want)
		}
	}
}

func TestCorpus(t *testing.T) {
	files, _ := filepath.Glob("../../../shared/corpus/helm-values/*/values.yaml")
	if files == nil {
		tier.NotApplicable(t, "the corpus is not beside the checkout")
	}
	// From reading the files: the key that only a cluster or their own chart can honour.
	refusals := map[string]string{
		"additional-resources-block": "additionalResources", "additional-resources-inline": "additionalResources",
		"additional-resources-plain": "additionalResources", "external-ingress": "additionalResources",
		"custom-chart": "podEnvVar", "dns-records": "ports", "ports-no-networks": "ports",
	}
	for _, file := range files {
		content, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		_, refused := load(t, string(content))
		if key := refusals[filepath.Base(filepath.Dir(file))]; key == "" && refused != "" || !strings.Contains(refused, key) {
			t.Errorf("%s: got %q, want a refusal of %q", file, refused, key)
		}
	}
}
