apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: required-labels}
base:
  apiVersion: v1
  kind: Pod
  metadata: {name: web}
  spec:
    containers: [{name: app, image: "registry.example.com/web:1"}]
cases:
  - name: a pod with the label passes
    object: &labelled {metadata: {labels: {app.kubernetes.io/name: web}}}
    expect: {verdict: allow}
  - name: a pod without labels is refused
    object: {}
    expect: {verdict: deny, message: "these labels are required: app.kubernetes.io/name"}
  - name: an empty value does not count
    object: {metadata: {labels: {app.kubernetes.io/name: ""}}}
    expect: {verdict: deny}
  - name: the label cannot be taken off
    oldObject: *labelled
    object: {metadata: {labels: {tier: front}}}
    expect: {verdict: deny}
  - name: an older pod can be updated without it
    oldObject: {}
    object: {metadata: {labels: {tier: front}}}
    expect: {verdict: allow}
