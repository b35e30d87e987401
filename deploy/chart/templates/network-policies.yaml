{{- if .Values.networkPolicy.enabled }}
{{- $pods := dict }}
{{- range list "gateway" "worker" "controller" "redis" }}
{{- $_ := set $pods . (dict "podSelector" (dict "matchLabels" (include "tollgate.selector" (dict "root" $ "role" .) | fromYaml))) }}
{{- end }}
{{- $ops := dict "port" 9080 "from" .Values.networkPolicy.monitoring }}
{{- $ingress := dict "controller" (list $ops) }}
{{- $_ := set $ingress "gateway" (list $ops (dict "port" 8443 "from" .Values.networkPolicy.apiserver)) }}
{{- $_ := set $ingress "worker" (list $ops (dict "port" 9443 "from" (list $pods.gateway))) }}
{{- if not .Values.redis.url }}
{{- $_ := set $ingress "redis" (list (dict "port" 6379 "from" (list $pods.gateway $pods.controller))) }}
{{- end }}
{{- range $role, $rules := $ingress }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "tollgate.metadata" (dict "root" $ "role" $role) | nindent 2 }}
spec:
  podSelector: {{ toJson (get $pods $role).podSelector }}
  policyTypes: [Ingress{{ if eq $role "redis" }}, Egress{{ end }}]
  ingress:
    {{- range $rules }}
    - ports: [{port: {{ .port }}}]
      {{- with .from }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
