{{- with include "tollgate.policies.files" . | fromJson -}}
# Each version has a name of its own, and outlives its release. While a broken one stalls the rollout, the workers of the
# last good one can still be scaled and replaced.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tollgate.policies.name" $ }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "tollgate.selector" (dict "root" $ "role" "policies") | nindent 4 }}
  annotations: {{- include "tollgate.kept" $ | nindent 4 }}
immutable: true
data: {{- toYaml . | nindent 2 }}
{{- end }}
