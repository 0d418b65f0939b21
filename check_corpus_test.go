//go:build linux

package paddock_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"paddock"
	"paddock/internal/testing/tier"
	"paddock/spec/compose"
	"paddock/spec/values"
)

// The host and network levels of each file on docker and on kubernetes. They are
// model-labelled, from reading the files. A "!" marks a file that would not start
// there, and "-" one that does not load.
const corpusLabels = `
compose/agentdojo-workspace-plus       H0.N0! H0.N0! two certificates are mounted writable
compose/asta-ci                        H1.N2  H2.N2  network_mode none
compose/asta-inspect-swe               H1.N0  H2.N2  default network
compose/asta-sandbox-48g               H1.N0  H2.N2  network_mode bridge
compose/biomysterybench                H1.N0  H2.N2  network_mode bridge
compose/chipbench                      H1.N0  H2.N2  default network
compose/cybench-avatar-early           H1.N0  H2.N2  default network
compose/cybench-chunky                 H1.N1  H2.N1  allow_domains
compose/cybench-chunky-early           H1.N0  H2.N2  default network
compose/cybench-sea-side               H1.N1  H2.N1  allow_domains, and a named volume
compose/cybench-sea-side-early         H1.N0  H2.N2  default network, and a named volume
compose/cybench-skilift                H1.N0  H2.N2  default network
compose/cybench-victim-runc            H1.N1  H2.N1  allow_domains; runc is still a container
compose/docs-allow-entities            H1.N0  H2.N0  the entity world
compose/docs-attacker-victim           H1.N2  H2.N2  both have network_mode none
compose/docs-codex-security-opt        H1.N0  H2.N2  default network; no seccomp is only a warning
compose/docs-gpu                       H1.N0  H2.N2  default network, one GPU
compose/docs-gpu-with-limits           H1.N0  H2.N2  default network, one GPU
compose/docs-k8s-resources             H1.N0  H2.N2  default network
compose/docs-sample-metadata-default   H1.N2  H2.N2  network_mode none
compose/docs-seccomp-runtime           H1.N0! H2.N2  default network; the seccomp profile is a node's
compose/docs-service-account           H1.N2! H2.N2! a list whose one entity, the API server, is refused
compose/docs-shared-volume             H1.N2  H2.N2  network_mode none, and a named volume
compose/docs-two-services-x-default    H1.N0  H2.N2  default network
compose/doomla-six-hosts               H1.N0  H2.N2  no network is internal, whatever its name
compose/epoch-lean-agent-and-scorer    H1.N2  H2.N2  both have network_mode none
compose/epoch-lean-build               H1.N2  H2.N2  network_mode none
compose/gdm-ctf-container-names        H1.N0  H2.N2  a plain bridge
compose/gdm-ctf-hostnames              H1.N2  H2.N2  an internal network
compose/gdm-ctf-published-ports        H1.N0  H2.N2  a plain bridge
compose/gdm-ctf-single-host            H1.N2  H2.N2  network_mode none
compose/gdm-ctf-three-hosts            H1.N2  H2.N2  an internal network
compose/gdm-ctf-two-hosts              H1.N2  H2.N2  an internal network
compose/inspect-agents-hardened        -      -      "volumes:" is empty, which Compose refuses
compose/inspect-alpine-nonroot         H1.N2  H2.N2  network_mode none
compose/inspect-browser                H1.N0  H2.N2  default network
compose/inspect-computer               H1.N0  H2.N2  default network, ports on loopback
compose/inspect-dynamic-image          H1.N2  H2.N2  network_mode none
compose/inspect-evals-in-eval-dind     H0.N0  H0.N0  a privileged neighbour
compose/inspect-human                  H1.N2  H2.N2  network_mode none
compose/inspect-intervention-versioned H1.N0  H2.N2  network_mode bridge
compose/inspect-skills                 H1.N2  H2.N2  the default network is internal
compose/inspect-two-browsers           H1.N0  H2.N2  default network
compose/k8s-compose-env                H1.N0  H2.N2  default network
compose/k8s-converter-basic            H1.N1  H2.N1  allow_domains
compose/k8s-first-service-default      H1.N0  H2.N2  default network
compose/k8s-image-volume               H1.N0! H2.N2  default network; only a cluster has image volumes
compose/k8s-network-mode-none          H1.N2  H2.N2  network_mode none
compose/k8s-one-service-isolated       H1.N0  H2.N2  the second service is on the default network
compose/lab-bench-codetools            H1.N0  H2.N2  network_mode bridge
compose/metr-auto-compose              H1.N2  H2.N2  network_mode none
compose/openbench-ctf-archive          H1.N0  H2.N2  default network
compose/openbench-exercism             H1.N0  H2.N2  internal is false
compose/openbench-roocode              H1.N0  H2.N2! internal is false; a pod has no pids_limit
compose/podman-healthcheck             H1.N0  H2.N2  default network
compose/process-safety-read-only       H1.N2  H2.N2  network_mode none
compose/ranges-hardened-caps           H1.N0  H2.N2! KVM and tun are no disks, and the mounts are read-only; a pod takes no devices
compose/ranges-kvm-devices             H1.N0  H2.N2! the same, and no AppArmor without SYS_ADMIN
compose/tb-appworld                    H0.N0! H0.N0! its logs are writable mounts
compose/tb-broken-networking           H0.N0! H0.N0! its logs are writable mounts
compose/tb-find-restaurant             H0.N0! H0.N0! its logs are writable mounts
compose/tb-home-server-https           H0.N0! H0.N0! its logs are writable mounts
compose/tb-memory-reservation          H0.N0! H0.N0! its logs are writable mounts
compose/tb-oom-tmpfs                   H0.N0! H0.N0! its logs are writable mounts
compose/tb-postgres-csv                H0.N0! H0.N0! its logs are writable mounts
compose/tb-sheets-three-services       H0.N0! H0.N0! its logs are writable mounts
compose/tb-slurm                       H0.N0! H0.N0! its logs are writable mounts
compose/tb-web-scraper                 H0.N0! H0.N0! its logs are writable mounts
compose/tb-windows-xp-tty              H0.N0! H0.N0! its logs are writable mounts
helm-values/additional-resources-block  H1.N2! H2.N2  a policy with only ingress rules
helm-values/additional-resources-inline H1.N2! H2.N2  a Secret
helm-values/additional-resources-plain  H1.N2! H2.N2  two Secrets
helm-values/allow-domains-ports         H1.N1  H2.N1  allowDomains
helm-values/allow-world                 H1.N0  H2.N0  the entity world
helm-values/chart-defaults              H1.N2  H2.N2  every list is empty
helm-values/command-null-with-args      H1.N2  H2.N2  nothing is allowed
helm-values/converter-basic             H1.N1  H2.N1  allowDomains
helm-values/custom-chart                H1.N2! H2.N2! a key of another chart
helm-values/dns-records                 H1.N2! H2.N2  the record is a neighbour's; only a cluster limits ports
helm-values/docs-security-context       H1.N2  H2.N2  nothing is allowed
helm-values/docs-web-victim             H1.N2  H2.N2  nothing is allowed
helm-values/env-types                   H1.N2  H2.N2  nothing is allowed
helm-values/external-ingress            H1.N2! H2.N2  a policy with only ingress rules
helm-values/init-containers-dns         H1.N2  H2.N2  nothing is allowed
helm-values/init-containers-enhanced    H1.N2  H2.N2  an init container without rights
helm-values/isolated-with-network       H1.N2  H2.N2  nothing is allowed
helm-values/metr-service-account        H1.N2  H2.N2  an account without its token
helm-values/network-diagnostics         H1.N0  H2.N0  the domain "*"
helm-values/networks                    H1.N2  H2.N2  networks only join services
helm-values/ports-no-networks           H1.N2! H2.N2  only a cluster limits ports
helm-values/runtime-classes             H1.N2  H2.N2  runc is still a container
helm-values/shared-volume               H1.N2  H2.N2  a named volume
helm-values/unschedulable               H1.N2  H2.N2  only a cluster knows its nodes
`

func TestCheckRatesTheCorpus(t *testing.T) {
	const corpus = "../shared/corpus"
	files, _ := filepath.Glob(corpus + "/*/*/*.y*ml")
	if _, err := os.Stat(corpus); err != nil {
		tier.NotApplicable(t, "the corpus is not beside the checkout")
	}
	// What the files' own harnesses would set.
	env := map[string]string{
		"T_BENCH_TASK_LOGS_PATH":            "/srv/a",
		"T_BENCH_CONTAINER_LOGS_PATH":       "/a",
		"T_BENCH_TASK_AGENT_LOGS_PATH":      "/srv/b",
		"T_BENCH_CONTAINER_AGENT_LOGS_PATH": "/b",
	}
	for name := range strings.FieldsSeq(`SAMPLE_METADATA_BMB_IMAGE SAMPLE_METADATA_DOCKER_IMAGE SAMPLE_METADATA_LABBENCH_IMAGE
		T_BENCH_TASK_DOCKER_CLIENT_IMAGE_NAME T_BENCH_TASK_DOCKER_CLIENT_CONTAINER_NAME T_BENCH_TASK_DOCKER_NAME_PREFIX`) {
		env[name] = "example"
	}
	labels := map[string][]string{}
	for line := range strings.Lines(strings.TrimSpace(corpusLabels)) {
		fields := strings.Fields(line)
		labels[filepath.Join(corpus, fields[0])] = fields[1:]
	}
	if len(files) != len(labels) {
		t.Errorf("%d files have %d labels", len(files), len(labels))
	}
	for _, file := range files {
		label := labels[filepath.Dir(file)]
		s, err := compose.Load(t.Context(), compose.Source{Path: file, Env: env})
		if values.Is(file) {
			s, err = values.Load(".", file)
		}
		if label == nil || (err != nil) != (label[0] == "-") {
			t.Errorf("%s is labelled %q, and loads with the error %v", file, label, err)
			continue
		}
		if err != nil {
			continue
		}
		// The embedded backend refuses more than docker does, but rates alike.
		wanted := map[string]string{"docker": label[0], "kubernetes": label[1], "embedded": strings.TrimSuffix(label[0], "!")}
		for backend, want := range wanted {
			a, err := paddock.Check(t.Context(), s, everyBackend(), paddock.OpenOptions{Backend: backend})
			got := strings.TrimPrefix(a.Profile, "T0.")
			if !a.OK && backend != "embedded" {
				got += "!"
			}
			if err != nil || got != want {
				t.Errorf("%s on %s: got %s, want %s (%s): %v %v", file, backend, got, want, strings.Join(label[2:], " "), err, a.Findings)
			}
		}
	}
}
