{{- $name := .Release.Name }}
{{- $documents := include "tollgate.documents" . | fromJsonArray }}
{{- $reads := include "tollgate.needs.rules" (dict "documents" $documents "needs" "tollgate.reads" "verbs" "get, list, watch") | trim }}
{{- $judged := .Values.reports | default false | ternary "list, watch" "list" }}
{{- range $role, $readable := dict "worker" .Values.rbac.params "controller" .Values.rbac.counted }}
{{- $part := dict "root" $ "role" $role }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "tollgate.metadata" $part | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-{{ $role }}
  labels: {{- include "tollgate.selector" $part | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - apiGroups: [tollgate.dev]
    resources: [admissionpolicies, clusterquotas, exceptionapprovals, exceptionrequests, namespacepolicies, policyexceptions, ratelimits,
      uniquenesspolicies]
    verbs: [get, list, watch]
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [get, list, watch]}
  {{- range $readable }}
  - {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [get, list, watch]}
  {{- end }}
  {{- $audits := and (eq $role "controller") (include "tollgate.audits" $) }}
  {{- if $audits }}
  {{- range $.Values.rbac.audited }}
  - {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [{{ $judged }}]}
  {{- end }}
  {{- range $.Values.rbac.params }}
  - {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [get, list, watch]}
  {{- end }}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- with include "tollgate.plugins.rules" (dict "root" $ "role" "auditor") | trim }}
  {{- nindent 2 . }}
  {{- end }}
  {{- with include "tollgate.needs.rules" (dict "documents" $documents "needs" "tollgate.matches" "verbs" $judged) | trim }}
  # The policies in the chart's values match these.
  {{- nindent 2 . }}
  {{- end }}
  {{- end }}
  {{- with and (or $audits (eq $role "worker")) $reads }}
  # The policies in the chart's values read these.
  {{- nindent 2 . }}
  {{- end }}
  {{- if eq $role "controller" }}
  {{- with include "tollgate.needs.rules" (dict "documents" $documents "needs" "tollgate.counts" "verbs" "get, list, watch") | trim }}
  # The quotas in the chart's values count these.
  {{- nindent 2 . }}
  {{- end }}
  {{- end }}
  {{- with include "tollgate.adoption.rules" $part | trim }}
  {{- nindent 2 . }}
  {{- end }}
  {{- with include "tollgate.plugins.rules" $part | trim }}
  {{- nindent 2 . }}
  {{- end }}
  {{- if eq $role "worker" }}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- else }}
  - apiGroups: [tollgate.dev]
    resources: [admissionpolicies/status, clusterquotas/status, exceptionapprovals/status, exceptionrequests/status,
      namespacepolicies/status, policyexceptions/status, ratelimits/status, uniquenesspolicies/status]
    verbs: [update]
  - {apiGroups: [tollgate.dev], resources: [quotausages], verbs: [get, list, watch, create, update, delete]}
  {{- if ne (toString $.Values.events) "false" }}
  - {apiGroups: [""], resources: [events], verbs: [create, update]}
  {{- end }}
  {{- if $.Values.reports }}
  - {apiGroups: [openreports.io], resources: [reports, clusterreports], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [wgpolicyk8s.io], resources: [policyreports, clusterpolicyreports], verbs: [get, list, watch, create, update, delete]}
  # A cluster that has neither format gets these definitions.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [reports.openreports.io, clusterreports.openreports.io]
    verbs: [get, create, patch]
  {{- end }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, create, patch, update]
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [{{ $name }}-controller], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-{{ $role }}
  labels: {{- include "tollgate.selector" $part | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-{{ $role }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}-{{ $role }}, namespace: {{ quote $.Release.Namespace }}}]
{{- end }}
{{- $part := dict "root" . "role" "controller" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "tollgate.metadata" $part | nindent 2 }}
rules:
  # A create that is not an apply has no name to check.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [tollgate-{{ $name }}], verbs: [get, update]}
  {{- if eq .Values.certificates.source "controller" }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-ca, {{ $name }}-gateway-tls, {{ $name }}-worker-tls], verbs: [get, create, patch, update]}
  {{- end }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-webhook-token], verbs: [get, create, patch, update]}
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [{{ $name }}-controller], verbs: [get]}
  {{- if .Values.manageResources }}
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [{{ $name }}-resources], verbs: [impersonate]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [tollgate-{{ $name }}-resources], verbs: [get, create, patch]}
  {{- end }}
  # During an upgrade, it looks for gateways that would refuse a webhook token.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "tollgate.metadata" $part | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-controller}
subjects: [{kind: ServiceAccount, name: {{ $name }}-controller, namespace: {{ quote .Release.Namespace }}}]
{{- with concat ((.Values.lookups).pullSecrets | default list) ((.Values.lookups).secrets | default list) }}
{{- $part := dict "root" $ "role" "lookups" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "tollgate.metadata" $part | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson . }}, verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "tollgate.metadata" $part | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-lookups}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-worker, namespace: {{ quote $.Release.Namespace }}}
  {{- if include "tollgate.audits" $ }}
  - {kind: ServiceAccount, name: {{ $name }}-controller, namespace: {{ quote $.Release.Namespace }}}
  {{- end }}
{{- end }}
