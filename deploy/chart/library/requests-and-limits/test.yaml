apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: requests-and-limits}
base:
  apiVersion: v1
  kind: Pod
  metadata: {name: web}
  spec:
    containers:
      - name: app
        image: registry.example.com/web:1
        resources: {requests: {cpu: 0.1}, limits: {memory: 64Mi}}
cases:
  - name: a limit stands in for its request
    object: {}
    expect: {verdict: allow}
  - name: a container without any is refused
    object: {spec: {containers: [{name: app, image: "registry.example.com/web:1"}]}}
    expect: {verdict: deny, message: "app needs a cpu request, app needs a memory request, app needs a memory limit"}
  - name: so is an init container
    object: {spec: {initContainers: [{name: setup, image: "registry.example.com/web:1", resources: {limits: {cpu: 1}}}]}}
    expect: {verdict: deny, message: setup needs a memory limit}
  - name: a request cannot be resized to nothing
    subresource: resize
    oldObject: {}
    object:
      spec:
        containers: [{name: app, image: "registry.example.com/web:1", resources: {requests: {cpu: 0m}, limits: {memory: 64Mi}}}]
    expect: {verdict: deny, message: app needs a cpu request}
