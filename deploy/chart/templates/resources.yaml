{{- if .Values.manageResources }}
{{- if .Values.shadow }}{{ fail "manageResources cannot be used with shadow, which changes nothing in the cluster" }}{{ end }}
{{- if and (hasKey (include "tollgate.policies.files" . | fromJson) "library-copy-pull-secret.yaml") (not (regexMatch "\"(secrets|\\*)\"" (toJson .Values.rbac.managed))) }}
{{- fail "library.copy-pull-secret needs secrets in rbac.managed" }}
{{- end }}
{{- $name := printf "%s-resources" .Release.Name }}
{{- $part := dict "root" . "role" "resources" }}
# No pod runs as this account. The controller impersonates it for policies that generate, change and delete objects.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "tollgate.metadata" $part | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "tollgate.selector" $part | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  {{- range .Values.rbac.managed }}
  - {{ toJson (merge (deepCopy .) (dict "verbs" (list "get" "list" "watch" "create" "update" "patch" "delete"))) }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "tollgate.selector" $part | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
{{- end }}
