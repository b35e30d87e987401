{{/* What each plugin needs, beyond what its role always has. It takes "root" and "role"; an "auditor" reads as a worker does. */}}
{{- define "tollgate.plugins.rules" -}}
{{- $on := concat .root.Values.plugins.enable .root.Values.plugins.permit }}
{{- if ne .role "controller" }}
{{- if has "DefaultIngressClass" $on }}
- {apiGroups: [networking.k8s.io], resources: [ingressclasses], verbs: [list, watch]}
{{- end }}
{{- if has "DefaultStorageClass" $on }}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
{{- end }}
{{- if has "LimitRanger" $on }}
- {apiGroups: [""], resources: [limitranges], verbs: [list, watch]}
{{- end }}
{{- if and (has "NamespaceAutoProvision" $on) (eq .role "worker") }}
- {apiGroups: [""], resources: [namespaces], verbs: [create]}
{{- end }}
{{- if has "NodeRestriction" $on }}
- {apiGroups: [""], resources: [nodes, persistentvolumeclaims, persistentvolumes, pods], verbs: [get]}
- {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [get]}
{{- end }}
{{- if has "PersistentVolumeClaimResize" $on }}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, watch]}
{{- end }}
{{- if has "PodSecurity" $on }}
- {apiGroups: [""], resources: [pods], verbs: [list]}
{{- end }}
{{- if has "Priority" $on }}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
{{- end }}
{{- if has "ResourceQuota" $on }}
- {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
{{- end }}
{{- if has "RuntimeClass" $on }}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get, list, watch]}
{{- end }}
{{- if has "ServiceAccount" $on }}
- {apiGroups: [""], resources: [serviceaccounts], verbs: [get, list, watch]}
{{- end }}
{{- else if has "ResourceQuota" $on }}
- apiGroups: [""]
  resources: [configmaps, persistentvolumeclaims, pods, replicationcontrollers, resourcequotas, secrets, services]
  verbs: [get, list, watch]
{{- end }}
{{- end }}

{{/* The rest take the root. */}}

{{- define "tollgate.plugins.name" -}}
{{ .Release.Name }}-plugins-{{ toJson .Values.plugins.configuration | sha256sum | trunc 10 }}
{{- end }}

{{- define "tollgate.plugins.args" -}}
{{- with .Values.plugins.enable }}
- --enable-admission-plugins={{ join "," . }}
{{- end }}
{{- if .Values.plugins.configuration }}
- --admission-control-config-file=/etc/tollgate/plugins/admission.yaml
{{- end }}
{{- end }}
