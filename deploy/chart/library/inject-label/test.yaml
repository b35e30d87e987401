apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: inject-label}
base:
  apiVersion: v1
  kind: Pod
  metadata: {name: web}
  spec:
    containers: [{name: app, image: "registry.example.com/web:1"}]
cases:
  - name: a pod without labels gets it
    object: {}
    expect: {verdict: allow, object: {metadata: {labels: {environment: production}}}}
  - name: a pod's own value stays
    object: {metadata: {labels: {environment: test}}}
    expect: {verdict: allow, mutated: false}
