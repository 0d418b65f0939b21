package compose

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"paddock/spec"
)

// load writes files, given as names and contents in turn, and loads the first.
func load(t *testing.T, env map[string]string, files ...string) (*spec.Spec, error) {
	dir := filepath.Join(t.TempDir(), "Odd näme_")
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	for file := range slices.Chunk(files, 2) {
		if err := os.WriteFile(filepath.Join(dir, file[0]), []byte(file[1]), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	s, err := Load(t.Context(), Source{Path: files[0], Dir: dir, Env: env})
	if err == nil {
		err = s.Origin.Refuse(s.On(false).Check()...)
	}
	return s, err
}

func mustLoad(t *testing.T, env map[string]string, files ...string) *spec.Spec {
	t.Helper()
	s, err := load(t, env, files...)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func same(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\ngot  %+v\nwant %+v", got, want)
	}
}

func TestService(t *testing.T) {
	t.Setenv("OF_THE_PROCESS", "leaked")
	s := mustLoad(t, map[string]string{"TAG": "1", "PASSED": "yes"}, "compose.yaml", `
services:
  default:
    image: base:${TAG}
    entrypoint: ["echo", "a b"]
    command: sh -c 'echo a b'
    init: true
    user: 1000:1000
    env_file: more.env
    environment: [PASSED, OF_THE_PROCESS, "DOT=$DOT", "EMPTY=$UNSET", "PRICE=$$5"]
    network_mode: none
    x-local: true
    cap_drop: [cap_net_raw]
    security_opt: ["no-new-privileges:true"]
    ulimits: {nofile: 100, core: {soft: 1, hard: 2}}
    deploy: {resources: {limits: {memory: 1gb, cpus: '0.1', pids: 50}}}
    x-paddock: {disk_limit: 2g}
    tmpfs: /data:size=1m,exec
    healthcheck: {test: exit 0, interval: 0.5s, start_period: 1m30s, retries: 2}
`, ".env", "TAG=overridden\nDOT=dot\n", "more.env", "MORE=more\n")
	b := s.Boxes[0]
	same(t, []any{b.Image, b.Pull, b.Entrypoint, b.Command, b.User, b.Init, len(b.Networks)},
		[]any{"base:1", spec.PullNever, []string{"echo", "a b"}, []string{"sh", "-c", "echo a b"}, "1000:1000", true, 0})
	same(t, b.Env, map[string]string{"PASSED": "yes", "DOT": "dot", "EMPTY": "", "PRICE": "$5", "MORE": "more"})
	same(t, []any{b.Security.CapDrop, b.Security.NoNewPrivileges}, []any{[]string{"NET_RAW"}, true})
	same(t, b.Limits, spec.Limits{
		CPUs: 0.1, Memory: 1 << 30, Processes: 50, Disk: 2 << 30,
		Rlimits: []spec.Rlimit{{Name: "core", Soft: 1, Hard: 2}, {Name: "nofile", Soft: 100, Hard: 100}},
	})
	same(t, b.Mounts, []spec.Mount{{Kind: spec.MountTmpfs, Target: "/data", Options: []string{"size=1m", "exec"}}})
	same(t, *b.Health, spec.Health{
		Command: []string{"/bin/sh", "-c", "exit 0"}, Interval: time.Second / 2, StartPeriod: 90 * time.Second, Retries: 2,
	})
	same(t, s.Origin.Notes, []spec.Problem{{Message: "the variable UNSET is not set, and is read as empty"}})
}

func TestDefaultService(t *testing.T) {
	for services, want := range map[string]string{
		"z: {image: x}\n  a: {image: x}":                          "z",
		"z: {image: x}\n  default: {image: x}":                    "default",
		"default: {image: x}\n  a: {image: x, x-default: 'true'}": "a",
		"default: {image: x}\n  a: {image: x, x-default: false}":  "default",
	} {
		same(t, mustLoad(t, nil, "c.yaml", "services:\n  "+services).Boxes[0].Name, want)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "services:\n  default:\n    image: x\n    cpus: 2\n    user: '1000'\n    environment: {N: '1', B: 'true'}\n"
	utf16 := []byte{0xff, 0xfe}
	for _, c := range []byte(clean) {
		utf16 = append(utf16, c, 0)
	}
	for name, text := range map[string]string{
		"BOM and CRLF":     "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":           string(utf16),
		"version and name": "---\nversion: '3.8'\nname: Any Name\n" + clean,
		"numbers for strings": "version: 3\nservices:\n  default:\n    image: x\n" +
			"    cpus: '2'\n    user: 1000\n    environment: {N: 1, B: true}\n",
		"anchors": "x-base: &base\n  image: x\n  cpus: 9\n" +
			"services:\n  default:\n    <<: *base\n    cpus: 2\n    user: 1000\n    environment: [N=1, B=true]\n",
	} {
		t.Run(name, func(t *testing.T) {
			same(t, mustLoad(t, nil, "c.yaml", text).Boxes, mustLoad(t, nil, "c.yaml", clean).Boxes)
		})
	}
}

func TestRefusals(t *testing.T) {
	const head = "services:\n  default:\n    image: x\n"
	bomb := "x-0: &0 [a, a, a, a, a, a, a, a, a]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("x-%d: &%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*%d, ", i-1), 9))
	}
	for text, want := range map[string][]string{
		"":                                {"c.yaml: the file has no keys"},
		head + "\tuser: x\n":              {"c.yaml:", "not valid YAML"},
		head + "    image: y\n":           {"c.yaml:4: services.default.image: the key is already set on line 3"},
		head + bomb:                       {"expands to more than"},
		"a: &a [*a]\n":                    {"c.yaml"},
		head + "x-paddock:\n  alow: []\n": {"c.yaml:5: x-paddock.alow: unknown key"},
		head + "x-paddock: N2\n":          {"c.yaml:4: x-paddock: this must hold keys"},
		head + "x-padock: {}\n":           {"c.yaml:4: x-padock: Paddock reads only x-paddock"},
		head + "    x-paddock: {disk_limit: a}\n": {"c.yaml:4: services.default.x-paddock.disk_limit"},
		"services:\n  a: {image: $IMAGE}":         {"c.yaml:2:", "the variable IMAGE is not set"},
		head + "    mem_limit: lots\n":            {"c.yaml:4:", "lots"},
		head + "    user: ${WHO:?who}\n":          {"c.yaml:4:", "WHO"},
		head + "    env_file: none.env\n":         {"c.yaml:4:", "none.env"},
		head + "    depends_on: [default]\n":      {"c.yaml:", "dependency cycle detected: default -> default"},
		head + "    depends_on: [none]\n":         {"c.yaml:", "none"},
		head + "    volumes: ['.:/work']\n":       {"c.yaml:4:", "unsafe_allow_writable_host_mounts"},

		head + "    comand: x\n    volumes_from: [a]\n  other:\n    imag: x\n": {"c.yaml:4:", "c.yaml:5:", "c.yaml:7:"},

		head + "    uts: host\n    oom_kill_disable: true\n":              {"c.yaml:4: services.default.uts", "c.yaml:5:"},
		head + "    networks: [n]\nnetworks:\n  n:\n    external: true\n": {"c.yaml:7:", "samples would share"},
	} {
		_, err := load(t, nil, "c.yaml", text)
		_, typed := errors.AsType[*spec.Error](err)
		for _, part := range want {
			if !typed || !strings.Contains(err.Error(), part) {
				t.Errorf("%.150q:\ngot  %v\nwant %q in it", text, err, part)
			}
		}
	}
}

func TestKeysFromAnExtendedFileAreChecked(t *testing.T) {
	_, err := load(t, nil, "c.yaml", "services:\n  default:\n    extends: {file: base.yaml, service: base}\n",
		"base.yaml", "services:\n  base: {image: x, uts: host}\n")
	if err == nil || !strings.Contains(err.Error(), "c.yaml:2: services.default.uts") {
		t.Errorf("got %v", err)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add("services:\n  a: {image: x, ports: [80], depends_on: [b], x-local: [1]}\n  b: {build: ., networks: [n]}\nnetworks: {n: }")
	f.Fuzz(func(t *testing.T, text string) {
		_, err := Load(t.Context(), Source{Path: "c.yaml", Content: []byte(text), Dir: t.TempDir()})
		if _, typed := errors.AsType[*spec.Error](err); err != nil && !typed {
			t.Errorf("an error without a place: %v", err)
		}
	})
}

func TestHostGatewayLeadsNowhereFromAClosedNetwork(t *testing.T) {
	s := mustLoad(t, nil, "compose.yaml", `
x-box: &box {image: a, extra_hosts: ["host.test:host-gateway", "other.test:203.0.113.10"]}
services:
  default: {<<: *box, networks: [inner]}
  both: {<<: *box, networks: [inner, outer]}
  bridged: {<<: *box, network_mode: bridge}
  sharing: {<<: *box, network_mode: host}
networks: {inner: {internal: true}, outer: {}}
`)
	for name, want := range map[string]string{
		"default": unreachableAddress, "both": "host-gateway", "bridged": "host-gateway", "sharing": "host-gateway",
	} {
		same(t, s.Box(name).Hosts, []spec.Host{{Name: "host.test", Address: want}, {Name: "other.test", Address: "203.0.113.10"}})
	}
}
