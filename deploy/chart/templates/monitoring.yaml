{{- with .Values.monitoring.serviceMonitors }}
{{- if .enabled }}
{{- $settings := . }}
{{- range list "gateway" "worker" "controller" }}
{{- $pods := include "tollgate.selector" (dict "root" $ "role" .) | fromYaml }}
{{- $labels := merge (dict "tollgate.dev/metrics" "true") $pods }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-metrics-{{ . }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  clusterIP: None
  # A pod that is unready has the most to tell.
  publishNotReadyAddresses: true
  selector: {{ toJson $pods }}
  ports: [{name: ops, port: 9080, targetPort: ops}]
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $.Release.Name }}-{{ . }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ merge (dict) ($settings.labels | default dict) $pods | toJson }}
spec:
  selector: {matchLabels: {{ toJson $labels }}}
  endpoints: [{port: ops, interval: {{ $settings.interval }}}]
{{- end }}
{{- end }}
{{- end }}

{{- $own := include "tollgate.selector" (dict "root" . "role" "monitoring") | fromYaml }}

{{- with .Values.monitoring.rules }}
{{- if .enabled }}
{{- $settings := . }}
{{- $rules := $.Files.Get "dashboards/rules.yaml" | fromYaml }}
{{- $targets := dict "tollgate:latency_target:ratio" .latencyTarget "tollgate:availability_target:ratio" .availabilityTarget }}
{{- range $rules.groups }}
{{- range $rule := .rules }}
{{- with get $targets ($rule.record | default "") }}
{{- $_ := set $rule "expr" (printf "vector(%v)" .) }}
{{- end }}
{{- with $rule.annotations }}
{{- $_ := set . "runbook_url" (replace "docs/runbook.md" $settings.runbookUrl .runbook_url) }}
{{- end }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $.Release.Name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ merge (dict) (.labels | default dict) $own | toJson }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.dashboards }}
{{- if .enabled }}
{{- $settings := . }}
{{- range $path, $_ := $.Files.Glob "dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-dashboard-{{ base $path | trimSuffix ".json" }}
  namespace: {{ $settings.namespace | default $.Release.Namespace | quote }}
  labels: {{ merge (dict) ($settings.labels | default dict) $own | toJson }}
  annotations: {{ $settings.annotations | default dict | toJson }}
data:
  tollgate-{{ base $path }}: {{ $.Files.Get $path | toJson }}
{{- end }}
{{- end }}
{{- end }}
