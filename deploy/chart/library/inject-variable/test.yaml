apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: inject-variable}
base:
  apiVersion: v1
  kind: Pod
  metadata: {name: web}
  spec:
    containers: [{name: app, image: "registry.example.com/web:1"}]
cases:
  - name: containers and init containers get it
    object: {spec: {initContainers: [{name: setup, image: "registry.example.com/web:1", env: [{name: A, value: b}]}]}}
    expect:
      verdict: allow
      object:
        spec:
          containers: [{env: [&added {name: CLUSTER_NAME, value: production}]}]
          initContainers: [{env: [{name: A}, *added]}]
  - name: a container's own value stays
    object: {spec: {containers: [{name: app, image: "registry.example.com/web:1", env: [{name: CLUSTER_NAME, value: test}]}]}}
    expect: {verdict: allow, mutated: false}
  - name: only the new debug container gets it
    subresource: ephemeralcontainers
    oldObject: {spec: {ephemeralContainers: [&first {name: first, image: "registry.example.com/debug:1"}]}}
    object: {spec: {ephemeralContainers: [*first, {name: second, image: "registry.example.com/debug:1"}]}}
    expect:
      verdict: allow
      object: {spec: {containers: [{env: null}], ephemeralContainers: [{env: null}, {env: [*added]}]}}
