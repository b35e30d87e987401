{{- with include "tollgate.policies.files" . | fromJson -}}
# Each version has a name of its own, and outlives its release. While a broken one stalls the rollout, the workers of the
# last good one can still be scaled and replaced.
{{ include "tollgate.keptFiles" (dict "root" $ "name" (include "tollgate.policies.name" $) "files" .) }}
{{- end }}
