# Objects that leave out what they can, and spell some of the rest oddly. No name has a hyphen.
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
apiVersion: v1
kind: Pod
metadata: {name: full, namespace: shop, labels: {}, annotations: null}
spec:
  hostNetwork: true
  hostPID: false
  serviceAccount: old
  nodeName: ""
  tolerations: []
  initContainers: [{name: setup, image: "a.example.com:5000/setup", resources: {limits: {cpu: 0.5}}}]
  containers:
    - name: app
      image: app:1
      ports: [{containerPort: 80}, {containerPort: 53, protocol: UDP}]
      resources: {limits: {cpu: 1000m, memory: 1024Mi}, requests: {memory: 1e6}}
      env:
        - {name: A, value: ""}
        - {name: B, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: C, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
      livenessProbe: {httpGet: {port: 80}, initialDelaySeconds: 0}
      readinessProbe: {grpc: {port: 81}}
      lifecycle: {preStop: {httpGet: {port: web}}}
      securityContext: {privileged: false, runAsUser: 0}
      volumeMounts: [{name: bare, mountPath: /a, readOnly: false}]
    - {name: latest, image: "app:latest"}
    - {name: pinned, image: "app@sha256:0000000000000000000000000000000000000000000000000000000000000000"}
  volumes:
    - {name: bare}
    - {name: host, hostPath: {path: /a}}
    - {name: map, configMap: {name: a}}
    - {name: secret, secret: {secretName: a}}
    - {name: fields, downwardAPI: {items: [{path: a, fieldRef: {fieldPath: metadata.name}}]}}
    - {name: token, projected: {sources: [{serviceAccountToken: {path: a}}]}}
    - {name: claim, ephemeral: {volumeClaimTemplate: {spec: &claim {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}}
---
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: deployment, namespace: shop}
    spec: &workload
      selector: {matchLabels: {app: web}}
      template: &template
        metadata: {labels: {app: web}, annotations: {a: b}}
        spec: {containers: &containers [{name: app, image: "app:1", resources: {limits: {cpu: 1, memory: 1Gi}}}]}
  - {apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: replicaset, namespace: default}, spec: *workload}
  - {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: daemonset, namespace: shop}, spec: *workload}
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: statefulset, namespace: shop}
    spec:
      <<: *workload
      serviceName: web
      volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
  - {apiVersion: v1, kind: ReplicationController, metadata: {name: controller, namespace: shop}, spec: {template: *template}}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: job, namespace: shop}
    spec: &job {template: {spec: {restartPolicy: Never, containers: *containers}}}
  - {apiVersion: batch/v1, kind: CronJob, metadata: {name: cron, namespace: shop}, spec: {schedule: "@yearly", jobTemplate: {spec: *job}}}
  - {apiVersion: v1, kind: Service, metadata: {name: inner, namespace: shop}, spec: {ports: [{port: 80}]}}
  - {apiVersion: v1, kind: Service, metadata: {name: outer, namespace: shop}, spec: {type: LoadBalancer, sessionAffinity: ClientIP, ports: [{port: 80}]}}
  - {apiVersion: v1, kind: Service, metadata: {name: alias, namespace: shop}, spec: {type: ExternalName, externalName: example.com}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: map, namespace: shop}, data: {a: ""}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: account, namespace: shop}}
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: claim, namespace: shop}
    spec: {accessModes: [ReadWriteOnce], storageClassName: "", resources: {requests: {storage: 1.5Gi}}}
  - {apiVersion: v1, kind: PersistentVolume, metadata: {name: volume}, spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /a}}}
  - apiVersion: networking.k8s.io/v1
    kind: Ingress
    metadata: {name: ingress, namespace: shop}
    spec: {defaultBackend: {service: {name: inner, port: {number: 80}}}}
  - {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: network, namespace: shop}, spec: {egress: [{ports: [{port: 53}]}]}}
  - apiVersion: autoscaling/v2
    kind: HorizontalPodAutoscaler
    metadata: {name: scaler, namespace: shop}
    spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: deployment}}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: binding, namespace: shop}
    roleRef: {kind: ClusterRole, name: view}
    subjects: [{kind: User, name: a}, {kind: Group, name: b}, {kind: ServiceAccount, name: c}]
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: priority}, value: 0, globalDefault: false}
  - {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: storage}, provisioner: example.com/disk}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              default: {}
              properties:
                size: {type: integer, default: 3}
                parts: {type: array, items: {type: object, properties: {color: {type: string, default: red}}}}
---
{apiVersion: example.com/v1, kind: Widget, metadata: {name: widget, namespace: shop}, spec: {size: null, parts: [{}]}}
