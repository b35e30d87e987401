apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: no-exec}
given:
  - {apiVersion: v1, kind: Namespace, metadata: {name: payments, labels: {tollgate.dev/no-exec: "true"}}}
base:
  apiVersion: v1
  kind: Pod
  metadata: {name: web, namespace: payments}
  spec:
    containers: [{name: app, image: "registry.example.com/web:1"}]
cases:
  - name: exec is refused
    subresource: exec
    object: {}
    expect: {verdict: deny, message: containers in payments are closed to exec}
  - name: so is attach
    subresource: attach
    object: {}
    expect: {verdict: deny}
  - name: and a debug container
    subresource: ephemeralcontainers
    oldObject: {}
    object: {spec: {ephemeralContainers: [{name: debug, image: "registry.example.com/debug:1"}]}}
    expect: {verdict: deny}
  - name: those on call get in
    subresource: exec
    groups: [on-call]
    object: {}
    expect: {verdict: allow}
  - name: other namespaces are open
    subresource: exec
    object: {metadata: {namespace: default}}
    expect: {verdict: allow}
