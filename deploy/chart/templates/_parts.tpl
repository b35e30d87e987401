{{/* Each part takes a dict: "root", "role", and for a worker "pool". */}}

{{- define "tollgate.selector" -}}
app.kubernetes.io/name: tollgate
app.kubernetes.io/instance: {{ .root.Release.Name }}
app.kubernetes.io/component: {{ .role }}
{{- with .pool }}
tollgate.dev/pool: {{ quote . }}
{{- end }}
{{- end }}

{{- define "tollgate.name" -}}
{{ .root.Release.Name }}-{{ .role }}{{ with .pool }}-{{ . }}{{ end }}
{{- end }}

{{- define "tollgate.metadata" -}}
name: {{ include "tollgate.name" . }}
namespace: {{ quote .root.Release.Namespace }}
labels: {{- include "tollgate.selector" . | nindent 2 }}
{{- end }}

{{/* A Deployment's spec, up to its containers. On the pod network, a new pod is ready before an old one goes. */}}
{{- define "tollgate.deployment" -}}
{{- $values := .root.Values -}}
{{- $onHost := and (eq .role "gateway") $values.hostNetwork -}}
selector:
  matchLabels: {{- include "tollgate.selector" . | nindent 4 }}
{{- if eq .role "redis" }}
# Two servers behind one address would each grant the whole of a quota.
strategy: {type: Recreate}
{{- else if $onHost }}
# A node's ports fit one gateway, so a new pod may have no node until an old one has gone.
strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 1, maxSurge: 0}}
minReadySeconds: 3
{{- else }}
strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}}
minReadySeconds: 3
{{- end }}
template:
  metadata:
    labels: {{- include "tollgate.selector" . | nindent 6 }}
      {{- if has .role (list "gateway" "controller") }}
      # The controller gives the webhooks their first token once all these pods have this label.
      tollgate.dev/webhook-token: "true"
      {{- end }}
      {{- range $name, $value := ternary dict $values.podLabels (eq .role "redis") }}
      {{- if regexMatch `^(app\.kubernetes\.io/(name|instance|component)|tollgate\.dev/.*|pod-template-hash)$` $name }}
      {{- fail (printf "podLabels cannot set %s, because tollgate's pods are selected by that label" $name) }}
      {{- end }}
      {{ quote $name }}: {{ include "tollgate.string" $value }}
      {{- end }}
    {{- with and (ne .role "redis") $values.podAnnotations }}
    annotations:
      {{- range $name, $value := . }}
      {{ quote $name }}: {{ include "tollgate.string" $value }}
      {{- end }}
    {{- end }}
  spec:
    {{- if $onHost }}
    hostNetwork: true
    # Gateways find the workers and Redis through the cluster's DNS.
    dnsPolicy: ClusterFirstWithHostNet
    {{- end }}
    {{- if has .role (list "controller" "worker") }}
    serviceAccountName: {{ .root.Release.Name }}-{{ .role }}
    {{- else }}
    automountServiceAccountToken: false
    {{- end }}
    # A Service named tollgate would set variables that read as flags.
    enableServiceLinks: false
    priorityClassName: {{ $values.priorityClassName | default .root.Release.Name | quote }}
    terminationGracePeriodSeconds: {{ add (.delay | default 0) 15 }}
    securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
    {{- with $values.image.pullSecrets }}
    imagePullSecrets:
      {{- range . }}
      - name: {{ quote . }}
      {{- end }}
    {{- end }}
    {{- with $values.nodeSelector }}
    nodeSelector: {{ toJson . }}
    {{- end }}
    {{- with $values.affinity }}
    affinity: {{ toJson . }}
    {{- end }}
    {{- with $values.tolerations }}
    tolerations: {{ toJson . }}
    {{- end }}
    topologySpreadConstraints:
      {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
      - topologyKey: {{ . }}
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{- include "tollgate.selector" $ | nindent 12 }}
      {{- end }}
{{- end }}

{{/* A label's or an annotation's value as a quoted string. It takes the value, which --set may have made a number or a bool. */}}
{{- define "tollgate.string" -}}
{{ kindIs "string" . | ternary . (toJson .) | toJson }}
{{- end }}

{{- define "tollgate.restricted" -}}
securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}

{{/* A container of tollgate's, up to its own arguments. "settings" has its resources, and "opsPort" is optional. */}}
{{- define "tollgate.container" -}}
{{- $values := .root.Values -}}
name: {{ .role }}
{{- /* Helm reads a number in a values file as a float, which it would print with an exponent. */}}
{{- $tag := kindIs "string" $values.image.tag | ternary $values.image.tag ($values.image.tag | int64 | toString) }}
image: {{ printf "%s:%s" $values.image.repository ($tag | default .root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
{{ include "tollgate.restricted" . }}
resources: {{ toJson .settings.resources }}
readinessProbe: {httpGet: {path: /readyz, port: ops}, periodSeconds: 2, timeoutSeconds: 2}
livenessProbe: {httpGet: {path: /livez, port: ops}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
args:
  - {{ .role }}
  - --ops-listen=:{{ .opsPort | default 9080 }}
  - --budget={{ $values.budget }}
  - --latency-objective={{ $values.latencyObjective }}
  - --log-level={{ $values.logLevel }}
  {{- if and $values.tracing.endpoint (ne .role "controller") }}
  - {{ printf "--otlp-endpoint=%s" $values.tracing.endpoint | quote }}
  - --trace-sample={{ $values.tracing.sample }}
  {{- end }}
{{- end }}

{{- define "tollgate.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "tollgate.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "tollgate.selector" . | nindent 6 }}
{{- end }}

{{/* The rest take the root. */}}

{{- define "tollgate.host" -}}
{{ .Release.Name }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* The gateways' ports "https" and "ops", as JSON. A release that is upgraded with its old values has no "hostPorts". */}}
{{- define "tollgate.gateway.ports" -}}
{{- $ports := dict "https" 8443 "ops" 9080 }}
{{- if .Values.hostNetwork }}
{{- $chosen := .Values.gateway.hostPorts }}
{{- $ports = dict "https" (($chosen).https | default 18443 | int) "ops" (($chosen).ops | default 19080 | int) }}
{{- if eq $ports.https $ports.ops }}{{ fail "gateway.hostPorts.https and gateway.hostPorts.ops must differ" }}{{ end }}
{{- end }}
{{- toJson $ports }}
{{- end }}

{{/* The annotations that make Helm, Argo CD and Flux keep an object once the chart no longer renders it. */}}
{{- define "tollgate.kept" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false
argocd.argoproj.io/compare-options: IgnoreExtraneous
kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}

{{/*
A ConfigMap of "files" that is kept. It also takes "root" and "name".

Before 4.2, Helm fails a rollback to an object that is in the cluster but not in the current release. So a hook takes the
ConfigMap's place and is deleted, and the rollback then creates it again. The hook has the files too, since a pod may start
in between. Where Helm only renders, there is no rollback, and the second object would clash with the first.
*/}}
{{- define "tollgate.keptFiles" -}}
{{- $annotations := list (include "tollgate.kept" .root) }}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
{{- $annotations = append $annotations "helm.sh/hook: pre-rollback\nhelm.sh/hook-delete-policy: before-hook-creation,hook-succeeded" }}
{{- end }}
{{- range $position, $own := $annotations }}
{{- if $position }}{{ print "\n---\n" }}{{ end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.name }}
  namespace: {{ quote $.root.Release.Namespace }}
  labels: {{- include "tollgate.selector" (dict "root" $.root "role" "policies") | nindent 4 }}
  annotations: {{- $own | nindent 4 }}
immutable: true
data: {{- toYaml $.files | nindent 2 }}
{{- end }}
{{- end }}

{{- define "tollgate.policies.name" -}}
{{ .Release.Name }}-policies-{{ include "tollgate.policies.files" . | sha256sum | trunc 10 }}
{{- end }}

{{- define "tollgate.policies.args" -}}
- --in-cluster
{{- if include "tollgate.policies.files" . | fromJson }}
- --policies=/etc/tollgate/policies
- --strict-policies
{{- end }}
{{- include "tollgate.plugins.args" . }}
{{- include "tollgate.lookups.args" . }}
{{- include "tollgate.adoption.args" . }}
{{- end }}

{{/* It is empty unless the controller judges stored objects. To write the status of Gatekeeper's constraints, it does so unasked. */}}
{{- define "tollgate.audits" -}}
{{- $engines := include "tollgate.adoption.engines" . | fromJsonArray }}
{{- if or .Values.reports (.Values.audit).interval (and (has "gatekeeper" $engines) (not .Values.shadow)) }}true{{ end }}
{{- end }}

{{- define "tollgate.redis.passwordSecret" -}}
{{ .Values.redis.passwordSecret | default (ternary "" (printf "%s-redis" .Release.Name) (ne .Values.redis.url "")) }}
{{- end }}

{{- define "tollgate.redis.args" -}}
- --redis={{ .Values.redis.url | default (printf "redis://%s-redis.%s.svc" .Release.Name .Release.Namespace) }}
- --ledger={{ .Release.Name }}
{{- if eq (toString .Values.events) "false" }}
- --disable-events
{{- end }}
{{- if include "tollgate.redis.passwordSecret" . }}
- --redis-password-file=/etc/tollgate/redis/password
{{- end }}
{{- if .Values.redis.tlsSecret }}
- --redis-tls-dir=/etc/tollgate/redis-tls
{{- end }}
{{- end }}

{{/* The end of a container and its pod. It takes "root", "extraArgs", "volumes" by name, and whether to add "redis" and
"policies". The extra arguments come last, because the last of two values for a flag counts. */}}
{{- define "tollgate.containerEnd" -}}
{{- range .extraArgs }}
            - {{ quote . }}
{{- end }}
{{- $volumes := .volumes }}
{{- with and .redis (include "tollgate.redis.passwordSecret" .root) }}
{{- $_ := set $volumes "redis" (dict "secret" (dict "secretName" .)) }}
{{- end }}
{{- with and .redis .root.Values.redis.tlsSecret }}
{{- $_ := set $volumes "redis-tls" (dict "secret" (dict "secretName" .)) }}
{{- end }}
{{- if and .policies (include "tollgate.policies.files" .root | fromJson) }}
{{- $_ := set $volumes "policies" (dict "configMap" (dict "name" (include "tollgate.policies.name" .root))) }}
{{- end }}
{{- if and .policies .root.Values.plugins.configuration }}
{{- $_ := set $volumes "plugins" (dict "configMap" (dict "name" (include "tollgate.plugins.name" .root))) }}
{{- end }}
{{- if .policies }}
{{- $_ := merge $volumes (include "tollgate.lookups.volumes" .root | fromYaml) }}
{{- end }}
{{- if $volumes }}
          volumeMounts:
            {{- range $name, $_ := $volumes }}
            {{- if eq $name "recording" }}
            - {name: recording, mountPath: /var/lib/tollgate/recording}
            {{- else }}
            - {name: {{ $name }}, mountPath: /etc/tollgate/{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        {{- range $name, $source := $volumes }}
        - {{ toJson (merge (dict "name" $name) $source) }}
        {{- end }}
{{- end }}
{{- end }}
