apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: priority-classes}
base:
  apiVersion: v1
  kind: Pod
  metadata: {name: web}
  spec:
    containers: [{name: app, image: "registry.example.com/web:1"}]
cases:
  - name: no class passes
    object: {}
    expect: {verdict: allow}
  - name: a listed class passes
    given: [{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: low}, value: 10}]
    object: {spec: {priorityClassName: low}}
    expect: {verdict: allow}
  - name: the system's class is refused
    object: {spec: {priorityClassName: system-cluster-critical}}
    expect: {verdict: deny, message: the priority class "system-cluster-critical" is not among}
