apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: allowed-schedulers}
base:
  apiVersion: v1
  kind: Pod
  metadata: {name: web}
  spec:
    containers: [{name: app, image: "registry.example.com/web:1"}]
cases:
  - name: the default passes
    object: {}
    expect: {verdict: allow}
  - name: another is refused
    object: {spec: {schedulerName: mine}}
    expect: {verdict: deny, message: the scheduler mine is not among}
