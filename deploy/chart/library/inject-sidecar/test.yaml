apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: inject-sidecar}
base:
  apiVersion: v1
  kind: Pod
  metadata: {name: web}
  spec:
    containers: [{name: app, image: "registry.example.com/web:1"}]
cases:
  - name: a pod with the label gets it
    object: {metadata: &labelled {labels: {tollgate.dev/sidecar: "true"}}}
    expect: {verdict: allow, object: {spec: {initContainers: [{name: proxy, restartPolicy: Always}]}}}
  - name: it starts before other init containers
    object: {metadata: *labelled, spec: {initContainers: [{name: setup, image: "registry.example.com/web:1"}]}}
    expect: {verdict: allow, object: {spec: {initContainers: [{name: proxy}, {name: setup}]}}}
  - name: it is not added twice
    object: {metadata: *labelled, spec: {initContainers: [{name: proxy, image: "registry.example.com/web:1"}]}}
    expect: {verdict: allow, mutated: false}
  - name: other pods are left alone
    object: {}
    expect: {verdict: allow, mutated: false}
