apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: replica-bounds}
base:
  apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web}
  spec:
    selector: {matchLabels: {app: web}}
    template:
      metadata: {labels: {app: web}}
      spec:
        containers: [{name: app, image: "registry.example.com/web:1"}]
cases:
  - name: the default of one passes
    object: {}
    expect: {verdict: allow}
  - name: forty are refused
    object: &forty {spec: {replicas: 40}}
    expect: {verdict: deny, message: 40 replicas are more than 20}
  - name: so is scaling to forty
    subresource: scale
    oldObject: {}
    object: *forty
    expect: {verdict: deny, message: 40 replicas are more than 20}
  - name: scaling to zero passes
    subresource: scale
    oldObject: {}
    object: {spec: {replicas: 0}}
    expect: {verdict: allow}
  - name: one that is too large can shrink
    subresource: scale
    oldObject: *forty
    object: {spec: {replicas: 30}}
    expect: {verdict: allow}
