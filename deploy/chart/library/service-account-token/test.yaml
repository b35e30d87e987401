apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: service-account-token}
base:
  apiVersion: v1
  kind: Pod
  metadata: {name: web}
  spec:
    containers: [{name: app, image: "registry.example.com/web:1"}]
cases:
  - name: a pod without a token passes
    object: {spec: {automountServiceAccountToken: false}}
    expect: {verdict: allow}
  - name: so does one with its own account
    object: {spec: {serviceAccountName: web}}
    expect: {verdict: allow}
  - name: the default account's token is refused
    object: {}
    expect: {verdict: deny, message: "set automountServiceAccountToken: false"}
  - name: as a volume too
    object:
      spec:
        serviceAccountName: default
        automountServiceAccountToken: false
        volumes: [{name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}]
    expect: {verdict: deny, message: a volume with a token}
