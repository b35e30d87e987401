{{/* The resources that a ClusterQuota or a UniquenessPolicy counts, in the words that _needs.tpl describes. It follows `classify` in
crates/policy/src/quota/mod.rs. */}}
{{- define "tollgate.counts" -}}
{{- if and (eq .kind "ClusterQuota") (hasPrefix "tollgate.dev/" .apiVersion) }}
{{- range include "tollgate.objectsAt" (list . "spec.hard") | fromJsonArray }}
{{- range $name, $_ := . }}
{{- if hasPrefix "count/" $name }}
{{- $parts := trimPrefix "count/" $name | splitList "." }}
{{ rest $parts | join "." }}/{{ first $parts }}
{{- else if or (eq $name "requests.storage") (contains ".storageclass.storage.k8s.io/" $name) }}
/persistentvolumeclaims
{{- else if hasSuffix ".deviceclass.resource.k8s.io/devices" $name }}
resource.k8s.io/resourceclaims
{{- else if contains "/" $name }}
/pods
resource.k8s.io/resourceclaims
{{- else if hasPrefix "services." $name }}
/services
{{- else if has $name (list "configmaps" "persistentvolumeclaims" "replicationcontrollers" "resourcequotas" "secrets" "services") }}
/{{ $name }}
{{- else }}
/pods
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- if and (eq .kind "UniquenessPolicy") (hasPrefix "tollgate.dev/" .apiVersion) (kindIs "map" .spec) }}
{{- range (kindIs "slice" .spec.resources | ternary .spec.resources list) }}
{{- $parts := toString . | splitList "." }}
{{ rest $parts | join "." }}/{{ first $parts }}
{{- end }}
{{- end }}
{{- end }}
