{{- if eq .Values.certificates.source "cert-manager" }}
{{- $_ := required "certificates.issuerRef needs a name" .Values.certificates.issuerRef.name }}
{{- range $role, $name := dict "gateway" (include "tollgate.host" .) "worker" (printf "%s-worker" .Release.Name) }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "tollgate.metadata" (dict "root" $ "role" $role) | nindent 2 }}
spec:
  secretName: {{ $.Release.Name }}-{{ $role }}-tls
  dnsNames: [{{ $name }}]
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ toJson $.Values.certificates.issuerRef }}
{{- end }}
{{- end }}
