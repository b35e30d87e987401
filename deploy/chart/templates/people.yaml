{{- $name := .Release.Name }}
{{- $labels := include "tollgate.selector" (dict "root" . "role" "people") -}}
# Kubernetes adds these rules to the roles view, edit and admin.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-view
  labels:
    {{- $labels | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [tollgate.dev], resources: [exceptionrequests, namespacepolicies, quotausages], verbs: [get, list, watch]}
  {{- if .Values.reports }}
  - {apiGroups: [openreports.io], resources: [reports], verbs: [get, list, watch]}
  - {apiGroups: [wgpolicyk8s.io], resources: [policyreports], verbs: [get, list, watch]}
  {{- end }}
---
# Kubernetes adds these rules to the roles edit and admin.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-edit
  labels:
    {{- $labels | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [tollgate.dev]
    resources: [exceptionrequests{{ if .Values.namespacePolicies }}, namespacepolicies{{ end }}]
    verbs: [create, update, patch, delete, deletecollection]
---
# Bind this to those who approve exceptions. Only a ClusterRoleBinding gives them that right.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-approver
  labels: {{- $labels | nindent 4 }}
rules:
  - {apiGroups: [tollgate.dev], resources: [exceptionrequests], verbs: [get, list, watch]}
  - {apiGroups: [tollgate.dev], resources: [exceptionapprovals], verbs: [get, list, watch, create, update, patch, delete]}
---
# Bind this to those who read the reports of all namespaces, and of the objects outside them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-auditor
  labels: {{- $labels | nindent 4 }}
rules:
  - {apiGroups: [openreports.io], resources: [reports, clusterreports], verbs: [get, list, watch]}
  - {apiGroups: [wgpolicyk8s.io], resources: [policyreports, clusterpolicyreports], verbs: [get, list, watch]}
  - apiGroups: [tollgate.dev]
    resources: [admissionpolicies, clusterquotas, exceptionapprovals, exceptionrequests, namespacepolicies, policyexceptions, quotausages, ratelimits,
      uniquenesspolicies]
    verbs: [get, list, watch]
