{{- range $pool, $own := .Values.pools }}
{{- $settings := mergeOverwrite (deepCopy $.Values.workers) $own }}
{{- $part := dict "root" $ "role" "worker" "pool" $pool "settings" $settings "delay" $settings.shutdownDelaySeconds }}
{{- $volumes := dict "tls" (dict "secret" (dict "secretName" (printf "%s-worker-tls" $.Release.Name))) }}
{{- with $.Values.plugins.secret }}
{{- $_ := set $volumes "plugin-secret" (dict "secret" (dict "secretName" .)) }}
{{- end }}
{{- $scales := gt (int $settings.maxReplicas) (int $settings.minReplicas) }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "tollgate.metadata" $part | nindent 2 }}
spec:
  {{- if not $scales }}
  replicas: {{ $settings.minReplicas }}
  {{- end }}
  {{- include "tollgate.deployment" $part | nindent 2 }}
      containers:
        - ports: [{name: grpc, containerPort: 9443}, {name: ops, containerPort: 9080}]
          {{- include "tollgate.container" $part | nindent 10 }}
            - --listen=:9443
            - --pool={{ $pool }}
            {{- with dig "requests" "cpu" "" $settings.resources }}
            - --cores={{ . }}
            {{- end }}
            - --tls-dir=/etc/tollgate/tls
            - --peer-name={{ include "tollgate.host" $ }}
            - --shutdown-delay={{ $settings.shutdownDelaySeconds }}s
            - --controller-user=system:serviceaccount:{{ $.Release.Namespace }}:{{ $.Release.Name }}-controller
            {{- if include "tollgate.audits" $ }}
            - --controller-audits
            {{- end }}
            {{- if $.Values.reports }}
            - --controller-reports
            {{- end }}
            {{- include "tollgate.policies.args" $ | nindent 12 }}
          {{- include "tollgate.containerEnd" (dict "root" $ "extraArgs" $settings.extraArgs "volumes" $volumes "policies" true) }}
---
apiVersion: v1
kind: Service
metadata: {{- include "tollgate.metadata" $part | nindent 2 }}
spec:
  clusterIP: None
  # A worker tells its gateways itself when it is ready, and when it drains.
  publishNotReadyAddresses: true
  selector: {{- include "tollgate.selector" $part | nindent 4 }}
  ports: [{name: grpc, port: 9443}]
---
{{ include "tollgate.disruptionBudget" $part }}
{{- if $scales }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "tollgate.metadata" $part | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "tollgate.name" $part }}}
  minReplicas: {{ $settings.minReplicas }}
  maxReplicas: {{ $settings.maxReplicas }}
  metrics:
    {{- if eq $settings.scaleOn "cpu" }}
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: {{ $settings.targetCPUUtilization }}}}
    {{- else }}
    - type: Pods
      pods: {metric: {name: tollgate_worker_saturation}, target: {type: AverageValue, averageValue: {{ quote $settings.targetSaturation }}}}
    {{- end }}
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 0
      policies: [{type: Percent, value: 100, periodSeconds: 15}, {type: Pods, value: 4, periodSeconds: 15}]
    scaleDown:
      stabilizationWindowSeconds: {{ $settings.scaleDownAfterSeconds }}
      policies: [{type: Percent, value: 25, periodSeconds: {{ div $settings.scaleDownAfterSeconds 5 | max 1 }}}]
{{- end }}
{{- end }}
