# The objects that mutations are tried on. Any other kind gets one with only metadata.
apiVersion: v1
kind: Pod
metadata: {name: sample}
spec:
  containers: [{name: app, image: "nginx:1.27"}]
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata: &metadata {name: sample, labels: {app: sample}, annotations: {note: sample}, finalizers: [example.com/sample]}
    spec: &full
      initContainers: [{name: setup, image: "docker.io/library/busybox:1.37", env: [{name: A, value: b}]}]
      containers:
        - name: app
          image: example.com/team/app:1
          command: [app]
          args: [--serve]
          env: [{name: A, value: b}]
          ports: [{containerPort: 8080}]
          resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {memory: 64Mi}}
          securityContext: {capabilities: {drop: [NET_RAW]}}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, emptyDir: {}}]
      tolerations: [{key: sample, operator: Exists}]
      imagePullSecrets: [{name: sample}]
      nodeSelector: {kubernetes.io/os: linux}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: *metadata
    spec: &workload
      selector: {matchLabels: {app: sample}}
      template: {metadata: *metadata, spec: *full}
  - {apiVersion: apps/v1, kind: StatefulSet, metadata: *metadata, spec: *workload}
  - {apiVersion: apps/v1, kind: DaemonSet, metadata: *metadata, spec: *workload}
  - {apiVersion: apps/v1, kind: ReplicaSet, metadata: *metadata, spec: *workload}
  - {apiVersion: batch/v1, kind: Job, metadata: *metadata, spec: &job {template: {metadata: *metadata, spec: *full}}}
  - {apiVersion: batch/v1, kind: CronJob, metadata: *metadata, spec: {schedule: "@daily", jobTemplate: {spec: *job}}}
  - {apiVersion: v1, kind: Service, metadata: *metadata, spec: {selector: {app: sample}, ports: [{port: 80}]}}
  - {apiVersion: v1, kind: ConfigMap, metadata: *metadata, data: {key: value}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: *metadata, imagePullSecrets: [{name: sample}]}
  - apiVersion: networking.k8s.io/v1
    kind: Ingress
    metadata: *metadata
    spec: {rules: [{host: sample.example.com}], tls: [{hosts: [sample.example.com]}]}
