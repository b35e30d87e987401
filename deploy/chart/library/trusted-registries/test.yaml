apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: trusted-registries}
base:
  apiVersion: v1
  kind: Pod
  metadata: {name: web}
  spec:
    containers: [{name: app, image: "registry.example.com/web:1"}]
cases:
  - name: a trusted image passes
    object: {}
    expect: {verdict: allow}
  - name: one from Docker Hub is refused
    object: &hub {spec: {containers: [{name: app, image: "nginx:1.27"}]}}
    expect: {verdict: deny, message: "nginx:1.27 must come from registry.example.com"}
  - name: so is a registry whose name only starts alike, in an init container
    object: {spec: {initContainers: [{name: setup, image: "registry.example.com.evil.test/setup:1"}]}}
    expect: {verdict: deny}
  - name: an image cannot be swapped for another registry's
    oldObject: {}
    object: *hub
    expect: {verdict: deny}
  - name: a debug container from another registry is refused
    subresource: ephemeralcontainers
    oldObject: {}
    object: {spec: {ephemeralContainers: [{name: debug, image: "busybox:1.37"}]}}
    expect: {verdict: deny, message: "busybox:1.37"}
  - name: an older pod can be debugged with a trusted image
    subresource: ephemeralcontainers
    oldObject: *hub
    object:
      spec:
        containers: [{name: app, image: "nginx:1.27"}]
        ephemeralContainers: [{name: debug, image: "registry.example.com/debug:1"}]
    expect: {verdict: allow}
