//go:build linux

package paddock_test

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"paddock"
	"paddock/backend"
	"paddock/backend/docker"
	"paddock/backend/embedded"
	"paddock/backend/kubernetes"
	"paddock/backend/proxmox"
	"paddock/internal/frontend/api"
	"paddock/internal/frontend/server"
	"paddock/internal/isolation/finding"
	"paddock/spec"
)

func everyBackend() paddock.Options {
	return paddock.Options{AllowPrivate: []string{}, Backends: []backend.Backend{
		docker.New(docker.Options{}),
		embedded.New(embedded.Options{}),
		kubernetes.New(kubernetes.Options{}),
		proxmox.New(proxmox.Options{}),
	}}
}

// checked writes files, given as names and contents in turn, and checks the first.
func checked(t *testing.T, r api.OpenRequest, files ...string) paddock.Assessment {
	t.Helper()
	for _, name := range []string{"PADDOCK_BACKEND", "PADDOCK_PROFILE", "PADDOCK_POLICY", "PADDOCK_LEARN"} {
		t.Setenv(name, "")
	}
	r.Dir = t.TempDir()
	r.File = files[0]
	var policies []string
	for pair := range slices.Chunk(files, 2) {
		name := filepath.Join(r.Dir, pair[0])
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(pair[1]), 0o644); err != nil {
			t.Fatal(err)
		}
		if strings.HasPrefix(pair[0], "policy") {
			policies = append(policies, name)
		}
	}
	s, options, err := server.Read(t.Context(), &r)
	if err != nil {
		t.Fatal(err)
	}
	a, err := paddock.Check(t.Context(), s, everyBackend(), options, policies...)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

// brief gives the profile, and each rule with its line. "!" marks an error.
func brief(t *testing.T, a paddock.Assessment, without ...string) string {
	t.Helper()
	var rules []string
	for _, f := range a.Findings {
		if f.Message == "" || f.Fix == "" || finding.ByID(f.Rule).ID == "" || f.Severity == spec.SeverityError && a.OK {
			t.Errorf("a finding is incomplete, or refuses nothing: %+v", f)
		}
		if slices.Contains(without, f.Rule) {
			continue
		}
		rule := fmt.Sprint(f.Rule, "@", f.Line)
		if f.Severity == spec.SeverityError {
			rule = "!" + rule
		}
		rules = append(rules, rule)
	}
	slices.Sort(rules)
	return strings.Join(append([]string{strings.TrimPrefix(a.Profile, "T0.")}, slices.Compact(rules)...), " ")
}

const (
	pinned = "box.example/a@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
	// sound has no finding, and what follows it starts on line 4.
	sound  = "x-box: &box {image: " + pinned + ", mem_limit: 1g, cpus: 1, pids_limit: 99}\nservices:\n  default:\n"
	closed = "    <<: *box\n    network_mode: none\n"
	open   = "    <<: *box\n"
	optIn  = "x-inspect_docker_sandbox: {unsafe_allow_writable_host_mounts: true}\n"
)

func TestFindingsInComposeFiles(t *testing.T) {
	for _, c := range []struct{ backend, text, want string }{
		{"", closed, "H1.N2"},
		{"", open, "H1.N0 open-network@3"},
		{"", closed + "    privileged: true", "H0.N0 privileged@6"},
		{"", closed + "    pid: host\n    ipc: host\n    cgroup: host", "H0.N0 host-namespace@6 host-namespace@7 host-namespace@8"},
		{"", open + "    network_mode: host", "H0.N0 host-namespace@5"},
		{"", closed + "    userns_mode: host", "H0.N0 !invalid@6 host-namespace@6"},
		{"", closed + "    use_api_socket: true", "H0.N0 !invalid@6 engine-socket@6"},
		{
			"",
			closed + "    volumes:\n    - /srv/data:/a:ro\n    - /var/run/docker.sock:/s:ro",
			"H0.N0 engine-socket@8 host-mount@7 host-mount@8",
		},
		{"", closed + "    volumes: [/srv/out:/out]", "H0.N0 !invalid@6 host-mount@6 writable-mount@6"},
		{"", closed + "    volumes: [/srv/out:/out]\n" + optIn, "H0.N0 host-mount@6 writable-mount@6"},
		{"", closed + "    volumes: [/home/a/.aws:/a:ro]", "H1.N2 host-mount@6 host-secret@6"},
		{
			"",
			closed + "    volumes: [data:/v]\nvolumes: {data: {driver_opts: {o: bind, device: /srv}}}",
			"H0.N0 !invalid@7 writable-mount@7",
		},
		{"", closed + "    devices:\n    - /dev/kvm\n    - /dev/nvme9n1", "H0.N0 device@7 device@8 host-device@8"},
		{"", closed + "    gpus: all", "H1.N2 device@6"},
		{"", closed + "    cap_add:\n    - CHOWN\n    - cap_sys_admin", "H1.N2 capability@8"},
		{"", closed + "    cap_add: [SYS_MODULE]", "H0.N0 capability@6 host-kernel@6"},
		{"", closed + "    cap_add: [ALL]\n    runtime: runsc", "H1.N2 capability@6"},
		{"embedded", closed + "    cap_add: [ALL]", "H1.N2 capability@6"},
		{
			"",
			closed + "    cap_add: [SYS_ADMIN]\n    security_opt: ['apparmor:unconfined']",
			"H0.N0 capability@6 host-kernel@6 unconfined@7",
		},
		{"", closed + "    security_opt: [systempaths=unconfined]", "H0.N0 host-kernel@6 unconfined@6"},
		{"", closed + "    security_opt: [seccomp=unconfined]", "H1.N2 unconfined@6"},
		{"", closed + "    ports:\n    - '80'\n    - '0.0.0.0::81'", "H1.N2 open-port@8 published-port@7"},
		{"", closed + "    hostname: ${API_TOKEN:-a}\n    user: ${WHO:-a}", "H1.N2 host-secret@6"},
		{"", open + "    extra_hosts: ['h:host-gateway']", "H1.N0 host-address@5 open-network@3"},
		{"", closed + "    extra_hosts: ['h:host-gateway']", "H1.N2 ignored@6"},
		{"embedded", closed + "    extra_hosts: ['h:host-gateway']", "H1.N2 ignored@6"},
		{"kubernetes", "    image: " + pinned + "\n    extra_hosts: ['h:host-gateway']", "H2.N2 !unsupported@5 host-address@5 ignored@0"},
		{
			"kubernetes",
			"    image: " + pinned + "\n    extra_hosts: ['h:host-gateway']\nnetworks: {default: {internal: true}}",
			"H2.N2 ignored@5",
		},
		{"", "    image: a:1\n    network_mode: none", "H1.N2 no-limit@3 unpinned-image@4"},
		{"", closed + "    image: localhost/paddock-host", "H1.N2 host-image@6"},
		{"docker", closed + "    image: localhost/paddock-host", "H1.N2 !unsupported@6 host-image@6"},
		{"embedded", closed + "    sysctls: {a: 1}", "H1.N2 !unsupported@6"},
		{"proxmox", closed, "H3.N2 !unsupported@3"},
		{"kubernetes", "    image: " + pinned, "H2.N2 ignored@0"},
		{"kubernetes", closed, "H2.N2 !unsupported@1"},
		{"", open + "x-paddock:\n  allow:\n  - packages.example\n  - git.example\n  - 203.0.0.0/16", "H1.N1 broad-allow@9 upload-allow@8"},
		{"", open + "x-k8s:\n  allow_domains:\n  - a.example\n  - '*'", "H1.N0 broad-allow@8 open-network@8 upload-allow@8"},
		{"", open + "x-paddock: {setup_allow: [packages.example]}", "H1.N2 setup-network@5"},
		{"", open + "x-paddock: {profile: N1}", "H1.N2 tightened@5"},
		{"", open + "x-paddock: {profile: N2, allow: [git.example]}", "H1.N2 ignored@5 tightened@5"},
		{"", open + "x-paddock: {profile: N1, allow: ['*']}", "H1.N0 !invalid@5 broad-allow@5 open-network@5 upload-allow@5"},
		{"", closed + "x-paddock: {profile: H2}", "H1.N2 !profile@6"},
		{"", closed + "    privileged: true\nx-paddock: {profile: N2}", "H0.N0 !profile@6 privileged@6"},
		{"", closed + "x-paddock: {profile: T2}", "T2.H1.N2 no-tools@6"},
		// What only this machine lacks is no finding.
		{"", closed + "    runtime: absent\n    volumes: [/srv/absent:/a:ro]", "H1.N2 host-mount@7"},
	} {
		if got := brief(t, checked(t, api.OpenRequest{Backend: c.backend}, "compose.yaml", sound+c.text)); got != c.want {
			t.Errorf("%s %q:\ngot  %s\nwant %s", c.backend, c.text, got, c.want)
		}
	}
}

func TestFindingsInOtherFiles(t *testing.T) {
	const (
		service = "services:\n  default:\n"
		vm      = "vms_config: [{vm_source_config: {built_in: debian13}}]\n"
		subnet  = "sdn_config: {vnet_configs: [{subnets: [{cidr: 10.5.0.0/24, gateway: 10.5.0.1, " +
			"dhcp_ranges: [{start: 10.5.0.5, end: 10.5.0.9}], snat: %t}]}]}"
		extra  = "additionalResources:\n- {metadata: {name: a}, "
		egress = extra + "apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {egress: [{}]}}\n"
	)
	for _, c := range [][3]string{
		{"Dockerfile", "FROM scratch", "H1.N2 built-image@0 no-limit@0"},
		{"values.yaml", "", "H2.N2"},
		{"values.yaml", service + "    securityContext: {privileged: true}", "H0.N0 privileged@3"},
		{"values.yaml", service + "    securityContext: {Privileged: true}", "H0.N0 privileged@3"}, // a start reads it so
		{"values.yaml", service + "    securityContext: {appArmorProfile: {type: Unconfined}}", "H2.N2 unconfined@3"},
		{
			"values.yaml",
			service + "    initContainers:\n    - {name: a, image: a, securityContext: {privileged: true}}",
			"H0.N0 privileged@4",
		},
		{"values.yaml", service + "    hostNetwork: true", "H0.N0 !invalid@3 host-namespace@3"},
		{"values.yaml", service + "    volumes: [{name: a, hostPath: {path: /}}]", "H0.N0 !unsupported@3 writable-mount@3"},
		{
			"values.yaml",
			service + "    volumes: [{name: a, projected: {sources: [{serviceAccountToken: {path: t}}]}}]",
			"H2.N2 cluster-token@3 cluster-volume@3",
		},
		{"values.yaml", service + "    resources: {limits: {cpu: 1}}", "H2.N2 no-limit@2"},
		{"values.yaml", "\nautomountServiceAccountToken: true", "H2.N2 cluster-token@2"},
		{"values.yaml", "allowDomains: [a.example]\nallowCIDR:\n- 203.0.113.0/24", "H2.N1 broad-allow@3 upload-allow@3"},
		{"values.yaml", egress, "H2.N0 extra-resource@1 open-network@1"},
		{"values.yaml", egress + "allowDomains: [a.example]", "H2.N0 !unsupported@1 extra-resource@1 open-network@1"},
		{"values.yaml", extra + "apiVersion: v1, kind: Service, spec: {type: NodePort}}", "H2.N2 extra-resource@1 open-port@1"},
		{
			"values.yaml",
			extra + "apiVersion: batch/v1, kind: Job, spec: {template: {spec: {hostPID: true, containers: [{}]}}}}",
			"H0.N0 cluster-token@1 extra-resource@1 host-namespace@1",
		},
		{"values.yaml", "additionalResources: ['{{ broken']", "H2.N2 !unsupported@1"},
		{"proxmox.yaml", vm, "H3.N0 open-network@1"},
		{"proxmox.yaml", vm + fmt.Sprintf(subnet, true), "H3.N0 open-network@1"},
		{"proxmox.yaml", vm + fmt.Sprintf(subnet, false), "H3.N2"},
		{"proxmox.yaml", vm + "x-paddock: {allow: [a.example]}", "H3.N1"},
		{"proxmox.yaml", "vms_config: [{vm_source_config: {ova: absent.ova}}]\nsdn_config: null", "H3.N2"},
		{"proxmox.yaml", "vms_config: [{vm_source_config: {existing_vm_template_tag: a}}]", "H3.N0 open-network@1 shared-network@1"},
	} {
		if got := brief(t, checked(t, api.OpenRequest{}, c[0], c[1]), "unpinned-image"); got != c[2] {
			t.Errorf("%q:\ngot  %s\nwant %s", c[1], got, c[2])
		}
	}
}

func TestCheckRatesAChart(t *testing.T) {
	const pod = "{apiVersion: v1, kind: Pod, metadata: {name: a, labels: {inspect/service: default}}," +
		" spec: {automountServiceAccountToken: false,\n" +
		" containers: [{name: a, image: a}], initContainers: [{name: b, securityContext: {privileged: {{ .Values.strong }} }}]}}"
	for _, c := range [][3]string{
		{"false", "", "H2.N0 open-network@0"},
		{"false", "N2", "H2.N0 !profile@0 open-network@0"},
		{"true", "", "H0.N0 open-network@0 privileged@0"},
	} {
		a := checked(t, api.OpenRequest{Profile: c[1], Cluster: api.ClusterRequest{Chart: "chart"}},
			"v.yaml", "strong: "+c[0], "chart/Chart.yaml", "{apiVersion: v2, name: a, version: 1.0.0}", "chart/templates/pod.yaml", pod)
		if got := brief(t, a, "unpinned-image", "no-limit"); got != c[2] {
			t.Errorf("%q: got %s", c, got)
		}
	}
}

func TestHostSecretsAreFoundSetOrNot(t *testing.T) {
	const text = sound + open + `    extends: {file: base.yaml, service: base}
    environment:
      API_KEY:
      URL: https://a.example/${DEPLOY_TOKEN:?ask for one}
      PASSWORD: ${WORD:-none}
      MAX_TOKENS: $MAX_TOKENS
      FLAG_KEY: ${SAMPLE_METADATA_FLAG_KEY:-a}
      OWN_SECRET: $$NOT_A_TOKEN
    env_file: more.env
    secrets: [a]
    networks: [n]
  other:
    <<: *box
    networks: [n]
    environment:
    - A=b
    - DB_PASSWORD
secrets:
  a: {environment: PLAIN}
networks: {n: {internal: true}}
`
	const want = "H1.N2 host-secret@0 host-secret@13 host-secret@21 host-secret@23 " +
		"host-secret@6 host-secret@7 host-secret@8 host-secret@9 host-variable@10"
	files := []string{"compose.yaml", text, "base.yaml", "services: {base: {environment: [BASE_TOKEN, 'B=${BASE_SECRET:-}']}}"}
	unset := checked(t, api.OpenRequest{}, files...)
	if got := brief(t, unset, "ignored", "absent"); got != want || !strings.Contains(brief(t, unset), "absent@13 absent@23 absent@8") {
		t.Errorf("unset: got %s", brief(t, unset))
	}
	env := map[string]string{}
	for name := range strings.FieldsSeq("API_KEY DEPLOY_TOKEN WORD MAX_TOKENS DB_PASSWORD PLAIN BASE_TOKEN BASE_SECRET") {
		env[name] = "hunter2"
	}
	set := checked(t, api.OpenRequest{Env: env}, append(files, "more.env", "A=hunter2")...)
	if printed, _ := json.Marshal(set); brief(t, set) != want || strings.Contains(string(printed), "hunter2") {
		t.Errorf("set: got %s", printed)
	}
}

func TestMountsThatLeadToASocket(t *testing.T) {
	dir, err := os.MkdirTemp("", "") // a socket's path must be short
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	l, err := net.Listen("unix", dir+"/plain")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	if err := os.Symlink("/var", dir+"/link"); err != nil {
		t.Fatal(err)
	}
	for want, paths := range map[string]string{
		"H0": "/ /var /var/run/ /run /run/containerd /run/user/1000 /run/podman/podman.sock /home/a /Users/a/.docker /proc " +
			dir + "/plain " + dir + "/link",
		"H1": "/srv /var/log /run/secrets /home/a/evals /usr/share /runner",
	} {
		for path := range strings.FieldsSeq(paths) {
			a := checked(t, api.OpenRequest{}, "compose.yaml", sound+closed+"    volumes: ['"+path+":/a:ro']")
			if !strings.Contains(a.Profile, want) {
				t.Errorf("%s rates %s, want %s", path, a.Profile, want)
			}
		}
	}
}

func TestEveryRuleIsDocumented(t *testing.T) {
	doc, err := os.ReadFile("docs/check.md")
	for _, r := range finding.Rules {
		if !strings.Contains(string(doc), "| `"+r.ID+"` |") {
			t.Errorf("docs/check.md lacks %s (%v)", r.ID, err)
		}
	}
}
