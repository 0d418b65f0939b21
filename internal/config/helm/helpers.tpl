{{ define "agentEnv.name" }}{{ .Values.global.nameOverride | default "agent-env" }}{{ end }}

{{ define "agentEnv.fullname" }}{{ .Values.global.fullnameOverride | default (print (include "agentEnv.name" .) "-" .Release.Name) }}{{ end }}

{{ define "agentEnv.chart" }}{{ .Chart.Name }}-{{ .Chart.Version }}{{ end }}

{{ define "agentEnv.selectorLabels" }}{{ toYaml (dict "app.kubernetes.io/name" (include "agentEnv.name" .) "app.kubernetes.io/instance" .Release.Name) }}{{ end }}

{{ define "agentEnv.labelsFromValues" }}{{ if .Values.labels }}{{ toYaml .Values.labels }}{{ end }}{{ end }}

{{ define "agentEnv.labels" }}{{ include "agentEnv.selectorLabels" . }}
helm.sh/chart: {{ include "agentEnv.chart" . }}{{ end }}

{{ define "shouldCreateDnsRecord" }}{{ if or .dnsRecord .additionalDnsRecords .ports }}true{{ end }}{{ end }}

{{ define "agentEnv.servicePortsListFor" }}{{ $all := list }}{{ range (.svc | default dict).ports -}}
{{ $all = dict "port" (toString .port) "protocol" (upper (or .protocol "TCP")) | append $all }}{{ end }}{{ uniq $all | toYaml }}{{ end }}
