{{- $needs := dict "NodeRestriction" (list "nodes" "leases") }}
{{- range list "TaintNodesByCondition" "CertificateApproval" "CertificateSigning" "CertificateSubjectRestriction" }}
{{- $_ := set $needs . (list "nodes") }}
{{- end }}
{{- range $plugin := .Values.plugins.enable }}
{{- range get $needs $plugin | default list }}
{{- if not (has . $.Values.exemptions.disable) }}
{{- fail (printf "the exemption %s hides requests from the plugin %s; add it to exemptions.disable, and they will fail while tollgate is down" . $plugin) }}
{{- end }}
{{- end }}
{{- end }}
{{- with .Values.plugins.configuration }}
{{- $plugins := list }}
{{- range $name, $configuration := . }}
{{- $plugins = append $plugins (dict "name" $name "configuration" $configuration) }}
{{- end }}
{{- $text := toJson (dict "apiVersion" "apiserver.config.k8s.io/v1" "kind" "AdmissionConfiguration" "plugins" $plugins) }}
# Named and kept as the policies' ConfigMap is.
{{ include "tollgate.keptFiles" (dict "root" $ "name" (include "tollgate.plugins.name" $) "files" (dict "admission.yaml" $text)) }}
{{- end }}
