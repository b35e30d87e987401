apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: default-scheduler}
base:
  apiVersion: v1
  kind: Pod
  metadata: {name: web}
  spec:
    containers: [{name: app, image: "registry.example.com/web:1"}]
cases:
  - name: a pod with the label gets the scheduler
    object: {metadata: &labelled {labels: {tollgate.dev/workload: batch}}}
    expect: {verdict: allow, object: {spec: {schedulerName: batch-scheduler}}}
  - name: its own choice stays
    object: {metadata: *labelled, spec: {schedulerName: gpu-scheduler}}
    expect: {verdict: allow, mutated: false}
  - name: other pods are left alone
    object: {}
    expect: {verdict: allow, mutated: false}
