{{- range (include "tollgate.library" . | fromJson).items }}
---
{{ toYaml . }}
{{- end }}
