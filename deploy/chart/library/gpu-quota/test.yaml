apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: gpu-quota}
given:
  - {apiVersion: v1, kind: Namespace, metadata: {name: vision-dev, labels: {team: vision}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: vision-prod, labels: {team: vision}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: speech, labels: {team: speech}}}
  - {apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu.nvidia.com}, spec: {extendedResourceName: nvidia.com/gpu}}
base:
  apiVersion: v1
  kind: Pod
  metadata: {name: trainer, namespace: vision-dev}
  spec:
    containers: [{name: app, image: "registry.example.com/train:1", resources: {limits: {nvidia.com/gpu: 3}}}]
cases:
  - name: a team's first pod fits
    object: {}
    expect: {verdict: allow}
  - name: its namespaces share the quota
    given: [&running {metadata: {namespace: vision-prod}}]
    object: {}
    expect: {verdict: deny, message: "used: requests.nvidia.com/gpu=3, limited: requests.nvidia.com/gpu=4"}
  - name: another team has its own
    given: [*running]
    object: {metadata: {namespace: speech}}
    expect: {verdict: allow}
  - name: an init container counts
    object:
      spec:
        initContainers: [{name: setup, image: "registry.example.com/train:1", resources: {limits: {nvidia.com/gpu: 5}}}]
    expect: {verdict: deny}
  - name: a ResourceClaim counts towards the extended resource of its DeviceClass
    given:
      - apiVersion: resource.k8s.io/v1
        kind: ResourceClaim
        metadata: {name: trainers, namespace: vision-prod}
        spec: {devices: {requests: [{name: gpus, exactly: {deviceClassName: gpu.nvidia.com, count: 2}}]}}
    object: {}
    expect: {verdict: deny, message: "used: requests.nvidia.com/gpu=2"}
