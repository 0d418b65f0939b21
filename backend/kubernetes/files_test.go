package kubernetes

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"paddock"
	"paddock/spec"
	"paddock/spec/chart"
)

func TestWhatHasNoEquivalentIsListedAtOnce(t *testing.T) {
	from := composed(t, `services:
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
	contains(t, got, "4 default.build", "5 default.pids_limit", "6 default.ulimits", "7 default.devices", "8 default.ports", "default.deploy.resources.reservations.devices",
		"10 default.depends_on", "13 other.network_mode", "14 other.volumes")
	want(t, "the third service is refused", strings.Contains(fmt.Sprint(got), "third"), false)

	from = valued(t, "services: {default: {securityContext: {runAsUsr: 1}, volumes: [{name: root, hostPath: {path: /}}]}}")
	contains(t, New(Options{}).Check(t.Context(), from), "runAsUsr", "hostPath")
	from = valued(t, "services: {default: {securityContext: {privileged: no, readOnlyRootFilesystem: Yes}}}")
	want(t, "problems with Helm's words for true and false", len(New(Options{}).Check(t.Context(), from)), 0)
}

func TestSettingsAreChecked(t *testing.T) {
	for variable, value := range map[string]string{
		"INSPECT_HELM_TIMEOUT": "0", "PADDOCK_K8S_LEASE": "soon", "PADDOCK_K8S_REQUESTS": "gpu=1", "PADDOCK_K8S_ALLOW_NODE": "maybe", "INSPECT_HELM_LABELS": "a b",
	} {
		t.Run(variable, func(t *testing.T) {
			t.Setenv(variable, value)
			contains(t, New(Options{}).Available(t.Context()), variable, "set it to")
		})
	}
}

func TestComposeKeys(t *testing.T) {
	s := parallelSite(t)
	sandbox := s.open(s.run(), composed(t, `
		services:
		  default:
		    image: IMAGE
		    command: [bash, -c, 'echo "$$0" >/tmp/argument; exec sleep infinity', "a b $$(HOSTNAME)"]
		    user: nobody
		    group_add: [mail]
		    hostname: agent
		    extra_hosts: ["listed.test:192.0.2.9"]
		    environment: {LITERAL: "$$(HOSTNAME) $$$$"}
		    shm_size: 96m
		    tmpfs: ["/scratch:size=8m"]
		    volumes: [seeded:/etc/apt]
		  root:
		    <<: *box
		    cap_add: [NET_ADMIN]
		    cap_drop: [CHOWN]
		    sysctls: {net.ipv4.ip_unprivileged_port_start: 7}
		volumes: {seeded: }`))
	for script, output := range map[string]string{
		"cat /tmp/argument":                      "a b $(HOSTNAME)",
		"id -un; id -Gn; echo $HOME":             "nobody\nnogroup mail\n/nonexistent",
		"uname -n; getent hosts listed.test":     "agent\n192.0.2.9       listed.test",
		"echo $LITERAL":                          "$(HOSTNAME) $$",
		"df -m --output=size /dev/shm /scratch":  "1M-blocks\n       96\n        8",
		"stat -c '%U %a' /etc/apt/apt.conf.d":    "root 755",
		"grep -c ' /etc/apt ' /proc/self/mounts": "1",
		"getent hosts root | wc -l":              "1",
	} {
		want(t, script, s.sh(sandbox.Default(), script), output)
	}
	want(t, "rights", s.sh(sandbox.Box("root"), "ip link set lo up && echo admin; chown 1 /tmp 2>/dev/null || echo no; cat /proc/sys/net/ipv4/ip_unprivileged_port_start"), "admin\nno\n7")
	_, err := s.try(s.run(), composed(t, "services: {default: {<<: *box, user: stranger}}"))
	contains(t, as[*spec.Error](t, err), "services.default.user", "stranger")
}

func TestValuesKeys(t *testing.T) {
	s := parallelSite(t)
	s.grant("secrets,serviceaccounts")
	run := s.run()
	from := valued(t, `
		labels: {team: red}
		annotations: {note: kept}
		serviceAccountName: agent
		serviceAccountCreate: true
		services:
		  default:
		    image: IMAGE
		    securityContext: {runAsUser: 1000, runAsNonRoot: true}
		    tolerations: [{key: any, operator: Exists}]
		    nodeSelector: {kubernetes.io/os: linux}
		    volumes: [{name: about, downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}}]
		    volumeMounts: [{name: about, mountPath: /about}]
		  web:
		    image: IMAGE
		    command: [sh, -c, "python3 -m http.server 81 & until curl -s localhost:81; do sleep 0.1; done; exec python3 -m http.server 80"]
		    ports: [{protocol: TCP, port: 80}]
		    readinessProbe: {tcpSocket: {port: 80}, timeoutSeconds: 30}
		additionalResources:
		  - {apiVersion: v1, kind: Secret, metadata: {name: '{{ template "agentEnv.fullname" $ }}-key'}}
		  - |
		    apiVersion: v1
		    kind: Secret
		    metadata:
		      name: {{ .Release.Name }}-told
		      labels:
		        {{- include "agentEnv.labels" $ | nindent 4 }}
		        {{- include "agentEnv.labelsFromValues" $ | nindent 4 }}
		    stringData: {ports: {{ include "agentEnv.servicePortsListFor" (dict "svc" .Values.services.web) | quote }} }`)
	sandbox, second := s.open(run, from), s.open(run, from)
	b, id := sandbox.Default(), sandbox.ID()
	contains(t, s.sh(b, "cat /about/labels"), `team="red"`, `inspect/service="default"`, `app.kubernetes.io/name="agent-env"`, `app.kubernetes.io/instance="`+id+`"`)
	want(t, "the pod", s.kubectl("", "get", "pod", s.podOf(sandbox, "default-0"), "-o", "jsonpath={.spec.serviceAccountName} {.metadata.annotations.note} {.spec.tolerations[0].key}"), "agent kept any")
	want(t, "a listed port", s.reaches(b, "web", 80), true)
	want(t, "another port", s.reaches(b, "web", 81), false)
	want(t, "the control", s.reaches(sandbox.Box("web"), "web", 81), true)
	want(t, "a template", s.kubectl("", "get", "secrets", "-l", "team=red,app.kubernetes.io/instance="+id, "-o", "go-template={{range .items}}{{.data.ports | base64decode}}{{end}}"), "- port: \"80\"\n  protocol: TCP")
	contains(t, s.owned(sandboxLabel), "secret/agent-env-"+id+"-key", "secret/agent-env-"+second.ID()+"-key")
	must(t, sandbox.Close())
	want(t, "left", s.owned(sandboxLabel+"="+id), "")

	fixed := valued(t, "services: {default: {image: IMAGE}}\nadditionalResources: [{apiVersion: v1, kind: Secret, metadata: {name: fixed}}]")
	s.open(run, fixed)
	_, err := s.try(run, fixed)
	contains(t, as[*spec.Error](t, err), "secrets/fixed exists already")
	contains(t, s.owned(sandboxLabel), "secret/fixed")
}

func TestTheKubeletsOwnProbes(t *testing.T) {
	s := parallelSite(t)
	b := s.open(s.run(), valued(t, `
		allowDomains: [allowed.test]
		services:
		  default:
		    image: IMAGE
		    workingDir: /tmp
		    command: [sh, -c, "(sleep 6; touch ready) & exec python3 -m http.server 80"]
		    readinessProbe: {httpGet: {port: 80, path: /ready, httpHeaders: [{name: Accept, value: "*/*"}]}, periodSeconds: 1, timeoutSeconds: 20}
		    livenessProbe: {exec: {command: [test, "!", -e, /tmp/ill]}, periodSeconds: 1, timeoutSeconds: 60, failureThreshold: 1}`)).Default()
	want(t, "at the start", s.sh(b, "ls ready"), "ready")
	_, err := b.Exec(t.Context(), bash("touch ill; sleep 600"))
	contains(t, as[*paddock.UnavailableError](t, err), "the sandbox stopped")
}

func TestATemplateThatOpensTheNetworkIsRatedSo(t *testing.T) {
	s := parallelSite(t)
	const file = `
		services: {default: {image: IMAGE}}
		additionalResources:
		  - {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: "{{ .Release.Name }}"}, spec: {podSelector: {}, egress: [{ports: [{port: 80}]}]}}`
	run := s.run()
	sandbox := s.open(run, valued(t, file))
	want(t, "profile", sandbox.Info().Profile, "T0.H2.N0")
	want(t, "the way out", s.reaches(sandbox.Default(), os.Getenv("PADDOCK_LAB_OUTSIDE"), 80), true)
	_, err := s.try(run, valued(t, file+"\nallowDomains: [allowed.test]"))
	contains(t, err, "pass by the allowlist")
}

func TestAChartOfOnesOwn(t *testing.T) {
	s := parallelSite(t)
	s.grant("configmaps,deployments.apps,jobs.batch")
	workload := func(kind, name, labels, more string) string {
		return `
		apiVersion: apps/v1
		kind: ` + kind + `
		metadata: {name: "c{{ .Release.Name }}-` + name + `"}
		spec:
		  selector: {matchLabels: {app: ` + name + `}}
		  template:
		    metadata: {labels: {app: ` + name + `, app.kubernetes.io/instance: "{{ .Release.Name }}"` + labels + `}}
		    spec: {terminationGracePeriodSeconds: 1, containers: [{name: main, image: IMAGE, imagePullPolicy: Never, command: [sleep, infinity]` + more + `}]}`
	}
	dir := write(t, "chart/Chart.yaml", "{apiVersion: v2, name: own, version: 1.0.0}", "chart/values.yaml", "greeting: usual", "mine.yaml", "greeting: hello",
		"chart/templates/a.yaml", workload("Deployment", "attacker", ", inspect/service: attacker", ""),
		"chart/templates/b.yaml", workload("StatefulSet", "default", ", inspect/service: default", `, envFrom: [{configMapRef: {name: "c{{ .Release.Name }}"}}]`),
		"chart/templates/c.yaml", workload("Deployment", "hidden", "", ""),
		"chart/templates/d.yaml", `
		apiVersion: v1
		kind: ConfigMap
		metadata: {name: "c{{ .Release.Name }}", annotations: {helm.sh/hook: pre-install}}
		data: {SAID: "{{ .Values.greeting }} {{ .Values.sampleMetadataEvalName }} {{ len .Values }}"}
		---
		apiVersion: batch/v1
		kind: Job
		metadata: {name: "c{{ .Release.Name }}", annotations: {helm.sh/hook: post-install}}
		spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: IMAGE, imagePullPolicy: Never, command: [sleep, "1"]}]}}}`)
	from, err := chart.Load(t.Context(), chart.Source{Chart: "chart", Values: "mine.yaml", Dir: dir, Metadata: map[string]string{"eval_name": "a,b=c", "unused": "x"}})
	must(t, err)
	run := s.run()
	sandbox := s.open(run, from)
	want(t, "boxes", fmt.Sprintf("%s %d", sandbox.Default().Name(), len(sandbox.Info().Boxes)), "default 2")
	want(t, "values", s.sh(sandbox.Default(), "echo $SAID"), "hello a,b=c 2")
	want(t, "the rest is ready", s.kubectl("", "get", "deployments,jobs", "-l", sandboxLabel, "-o", "jsonpath={.items[*].status.readyReplicas} {.items[*].status.succeeded}"), "1 1")
	want(t, "profile", sandbox.Info().Profile, "T0.H2.N0")
	must(t, sandbox.Close())
	want(t, "left", s.kubectl("", "get", "pods,deployments,configmaps", "-o", "name"), "configmap/kube-root-ca.crt")
	_, err = run.Open(t.Context(), from, paddock.OpenOptions{Backend: "kubernetes", Profile: "N2"})
	contains(t, err, "T0.H2.N0")
}
