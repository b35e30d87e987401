{{- $settings := .Values.controller }}
{{- $part := dict "root" . "role" "controller" "settings" $settings }}
{{- $volumes := dict -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "tollgate.metadata" $part | nindent 2 }}
spec:
  replicas: {{ $settings.replicas }}
  {{- include "tollgate.deployment" $part | nindent 2 }}
      containers:
        - ports: [{name: ops, containerPort: 9080}]
          {{- include "tollgate.container" $part | nindent 10 }}
            - --instance={{ .Release.Name }}
            - --webhook-service={{ .Release.Namespace }}/{{ .Release.Name }}
            - --webhook-token-secret={{ .Release.Name }}-webhook-token
            - --certificate-overlap={{ .Values.certificates.overlap }}
            - --pools={{ keys .Values.pools | sortAlpha | join "," }}
            - --quota-horizon={{ $settings.quotaHorizon }}
            {{- with (.Values.audit).interval }}
            - --audit-interval={{ . }}
            {{- end }}
            {{- if .Values.reports }}
            - --reports
            {{- end }}
            {{- if .Values.manageResources }}
            - --manage-resources
            - --manage-resources-as=system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}-resources
            {{- end }}
            {{- if eq (toString .Values.workloadWarnings) "false" }}
            - --disable-workload-warnings
            {{- end }}
            {{- with .Values.exemptions.disable }}
            - --disable-exemptions={{ join "," . }}
            {{- end }}
            {{- with .Values.exemptions.namespaces }}
            - {{ join "," . | printf "--exempt-namespaces=%s" | quote }}
            {{- end }}
            {{- if eq .Values.certificates.source "controller" }}
            - --issue-certificates
            - --certificate-validity={{ .Values.certificates.validity }}
            {{- else }}
            {{- $items := list (dict "key" "ca.crt" "path" "ca.crt") }}
            {{- $_ := set $volumes "tls" (dict "secret" (dict "secretName" (printf "%s-gateway-tls" .Release.Name) "items" $items)) }}
            - --tls-dir=/etc/tollgate/tls
            {{- end }}
            {{- include "tollgate.policies.args" . | nindent 12 }}
            {{- include "tollgate.redis.args" . | nindent 12 }}
          {{- include "tollgate.containerEnd" (dict "root" . "extraArgs" $settings.extraArgs "volumes" $volumes "redis" true "policies" true) }}
---
{{ include "tollgate.disruptionBudget" $part }}
{{- range list "Mutating" "Validating" }}
---
# The controller fills this in. It is here so that it goes with the rest.
apiVersion: admissionregistration.k8s.io/v1
kind: {{ . }}WebhookConfiguration
metadata:
  name: {{ $.Release.Name }}
  labels: {{- include "tollgate.selector" $part | nindent 4 }}
  annotations:
    admissions.enforcer/disabled: "true"
    # Flux would otherwise undo the emergency switch, as it undoes any change made with kubectl.
    kustomize.toolkit.fluxcd.io/ssa: IfNotPresent
{{- end }}
{{- if not .Values.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ .Release.Name }}
value: 1000000000
description: No other pod can be created while tollgate's are down.
{{- end }}
