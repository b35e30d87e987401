apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: no-latest-tag}
base:
  apiVersion: v1
  kind: Pod
  metadata: {name: web}
  spec:
    containers: [{name: app, image: "registry.example.com/web:1"}]
cases:
  - name: a version passes
    object: {}
    expect: {verdict: allow}
  - name: so does a digest
    object:
      spec:
        containers:
          - {name: app, image: "nginx:latest@sha256:0000000000000000000000000000000000000000000000000000000000000000"}
    expect: {verdict: allow}
  - name: latest is refused
    object: {spec: {containers: [{name: app, image: "nginx:latest"}]}}
    expect: {verdict: deny, message: "pin a version for nginx:latest"}
  - name: a registry's port is no tag
    object: {spec: {initContainers: [{name: setup, image: "registry.example.com:5000/setup"}]}}
    expect: {verdict: deny}
  - name: a debug container needs a version too
    subresource: ephemeralcontainers
    oldObject: {}
    object: {spec: {ephemeralContainers: [{name: debug, image: busybox}]}}
    expect: {verdict: deny}
