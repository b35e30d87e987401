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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, default: {}, properties: {phase: {type: string, default: New}}}
            spec:
              type: object
              properties:
                bare: {type: object}
                open: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {closed: {type: object, properties: {a: {type: string}}}}}
                openList: {type: array, x-kubernetes-preserve-unknown-fields: true, items: {type: object, properties: {closed: {type: object}}}}
                byName: {type: object, additionalProperties: {type: object, default: {}, properties: {size: {type: integer, default: 1}}}}
                texts: {type: object, additionalProperties: {type: string}}
                anything: {type: object, additionalProperties: true}
                list: {type: array, items: {type: string, default: x}}
                maybe: {type: string, nullable: true, default: a}
                inner: {type: object, x-kubernetes-embedded-resource: true, properties: {spec: {type: object}}}
---
apiVersion: example.com/v1
kind: Gadget
metadata: {name: gadget, namespace: default, stray: 1, generation: 7}
stray: 1
status: {phase: Done}
spec:
  stray: 1
  bare: {stray: 1}
  open: {kept: {a: null}, closed: {a: b, stray: 1}}
  openList: [{kept: 1, closed: {stray: 1}}]
  byName: {a: {stray: 1}, b: null}
  texts: {a: null, b: c}
  anything: {a: {b: 1}, c: 2}
  list: [a, null]
  maybe: null
  inner: {apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {stray: 1}, stray: 1}
---
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Service, metadata: {name: ports, namespace: shop}, spec: {type: NodePort, ports: [{name: a, port: 80}, {name: b, port: 81}]}, status: {loadBalancer: {ingress: [{ip: 192.0.2.1}]}}}
  - {apiVersion: v1, kind: Service, metadata: {name: headless, namespace: shop}, spec: {clusterIP: None, selector: {a: b}}}
  - {apiVersion: v1, kind: Service, metadata: {name: manual, namespace: shop}, spec: {clusterIP: None}}
  - {apiVersion: v1, kind: Service, metadata: {name: fixed, namespace: shop}, spec: {clusterIP: None, ipFamilyPolicy: PreferDualStack, selector: {a: b}, sessionAffinityConfig: {clientIP: {}}, ports: [{port: 80}]}}
  - {apiVersion: v1, kind: Service, metadata: {name: local, namespace: shop}, spec: {type: LoadBalancer, externalTrafficPolicy: Local, allocateLoadBalancerNodePorts: false, healthCheckNodePort: 0, ports: [{port: 80}]}}
  - {apiVersion: v1, kind: Endpoints, metadata: {name: endpoints, namespace: shop}, subsets: [{addresses: [{ip: 192.0.2.1}], ports: [{port: 80}]}]}
  - {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: slice, namespace: shop}, addressType: IPv4, endpoints: [{addresses: [192.0.2.1]}], ports: [{port: 80}]}
  - {apiVersion: v1, kind: PodTemplate, metadata: {name: template, namespace: shop}, template: {spec: {containers: [{name: a, image: a}]}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: final}, spec: {finalizers: [example.com/a]}, status: {phase: Terminating}}
  - {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: budget, namespace: shop}, spec: {minAvailable: 1, selector: {}}, status: {disruptionsAllowed: 3}}
  - {apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: old, namespace: shop}, spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}}
  - {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: behaving, namespace: shop}, spec: {maxReplicas: 3, behavior: {scaleDown: {stabilizationWindowSeconds: 60}}, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}}
  - {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: role, namespace: shop}}
  - {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: clusterrole}, rules: []}
  - {apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: class}, spec: {controller: example.com/a, parameters: {kind: A, name: a}}}
  - {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: empty, namespace: shop}}
  - {apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: driver}, spec: {}}
  - {apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: runtime}, handler: a}
  - {apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: FlowSchema, metadata: {name: flow}, spec: {priorityLevelConfiguration: {name: a}}}
  - {apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: device, namespace: shop}, spec: {devices: {requests: [{name: a, exactly: {deviceClassName: a}}]}}}
  - {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: clone, namespace: shop}, spec: {accessModes: [ReadWriteOnce], dataSource: {kind: PersistentVolumeClaim, name: a}, resources: {requests: {storage: 1Gi}}}, status: {phase: Bound}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: odd, namespace: shop, labels: {app: a}, annotations: {container.apparmor.security.beta.kubernetes.io/a: unconfined}}
    spec:
      hostUsers: false
      affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: a, labelSelector: {}, matchLabelKeys: [app]}]}}
      topologySpreadConstraints: [{maxSkew: 1, topologyKey: a, whenUnsatisfiable: DoNotSchedule, labelSelector: {}, matchLabelKeys: [app]}]
      containers: [{name: a, image: a, SecurityContext: {privileged: true}, resources: {limits: {cpu: 0.0001}}, volumeMounts: [{name: a, mountPath: /a}]}]
      volumes:
        - {name: a, emptyDir: {medium: "", sizeLimit: 1024Mi}}
        - {name: b, iscsi: {targetPortal: a, iqn: "iqn.2001-04.com.example:a", lun: 0}}
        - {name: c, rbd: {monitors: [a], image: a}}
        - {name: d, azureDisk: {diskName: a, diskURI: "https://a"}}
        - {name: e, projected: {}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: podlevel, namespace: shop}
    spec: {resources: {limits: {cpu: 1, memory: 1Gi}}, containers: [{name: a, image: a, resources: {requests: {cpu: 100m}}}]}
  - {apiVersion: v1, kind: LimitRange, metadata: {name: limits, namespace: final}, spec: {limits: [{type: Container, max: {cpu: 2}, min: {memory: 1Mi}}, {type: Pod, max: {cpu: 4}}]}}
  - {apiVersion: v1, kind: ResourceQuota, metadata: {name: quota, namespace: final}, spec: {hard: {cpu: 1.5}}}
