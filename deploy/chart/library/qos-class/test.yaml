apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: qos-class}
base:
  apiVersion: v1
  kind: Pod
  metadata: {name: web}
  spec:
    containers: [{name: app, image: "registry.example.com/web:1"}]
cases:
  - name: a pod that asks for nothing is refused
    object: {}
    expect: {verdict: deny, message: the QoS class is BestEffort}
  - name: an init container's request makes it burstable
    object: {spec: {initContainers: [{name: setup, image: "registry.example.com/web:1", resources: {requests: {cpu: 1}}}]}}
    expect: {verdict: allow, object: {status: {qosClass: Burstable}}}
  - name: limits alone make it guaranteed
    object: {spec: {containers: [{name: app, image: "registry.example.com/web:1", resources: {limits: {cpu: 1, memory: 1Gi}}}]}}
    expect: {verdict: allow, object: {status: {qosClass: Guaranteed}}}
