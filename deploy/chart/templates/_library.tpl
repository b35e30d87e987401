{{/* The chosen policies of the library with their settings, as a JSON object with the list "items". It takes the root. */}}
{{- define "tollgate.library" -}}
{{- $items := list }}
{{- range $name, $choice := .Values.library }}
{{- if dig "enabled" true ($choice | default dict) }}
{{- $text := $.Files.Get (printf "library/%s/policy.yaml" $name) }}
{{- if not $text }}{{ fail (printf "library.%s: the library has no such policy" $name) }}{{ end }}
{{- $policy := fromYaml $text }}
{{- range $setting, $value := dig "settings" dict ($choice | default dict) }}
{{- if not (contains (printf "- name: %s  # A setting" $setting) $text) }}
{{- fail (printf "library.%s.settings.%s: the policy has no such setting" $name $setting) }}
{{- end }}
{{- range $policy.spec.variables }}
{{- if eq .name $setting }}{{ $_ := set . "expression" (toJson $value) }}{{ end }}
{{- end }}
{{- end }}
{{- range $field, $value := dig "spec" dict ($choice | default dict) }}
{{- $_ := set $policy.spec $field $value }}
{{- end }}
{{- $_ := set $policy.metadata "labels" (include "tollgate.selector" (dict "root" $ "role" "library") | fromYaml) }}
{{- $items = append $items $policy }}
{{- end }}
{{- end }}
{{- toJson (dict "items" $items) }}
{{- end }}

{{/* The policy files by name, as a JSON object. A policy of the library that has one of Kyverno's kinds is among them, since
the cluster may lack that kind. It takes the root. */}}
{{- define "tollgate.policies.files" -}}
{{- $files := deepCopy (.Values.policies | default dict) }}
{{- range (include "tollgate.library" . | fromJson).items }}
{{- if not (hasPrefix "tollgate.dev/" .apiVersion) }}
{{- if not $.Values.manageResources }}{{ fail (printf "library.%s generates objects, which needs manageResources" .metadata.name) }}{{ end }}
{{- $_ := set $files (printf "library-%s.yaml" .metadata.name) (toYaml .) }}
{{- end }}
{{- end }}
{{- toJson $files }}
{{- end }}
