{{- range (include "tollgate.library" . | fromJson).items }}
{{- if hasPrefix "tollgate.dev/" .apiVersion }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
