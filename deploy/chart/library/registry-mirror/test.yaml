apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: registry-mirror}
base:
  apiVersion: v1
  kind: Pod
  metadata: {name: web}
  spec:
    containers: [{name: app, image: "registry.example.com/web:1"}]
cases:
  - name: short and full names are rewritten
    object:
      spec:
        containers: [{name: a, image: "nginx:1.27"}, {name: b, image: "grafana/grafana:12"}]
        initContainers: [{name: c, image: "quay.io/prometheus/busybox:v1"}]
    expect:
      verdict: allow
      object:
        spec:
          containers:
            - image: registry.example.com/docker.io/library/nginx:1.27
            - image: registry.example.com/docker.io/grafana/grafana:12
          initContainers: [{image: "registry.example.com/quay.io/prometheus/busybox:v1"}]
  - name: other registries are left alone
    object: {spec: {initContainers: [{name: setup, image: "localhost/setup:1"}]}}
    expect: {verdict: allow, mutated: false}
  - name: of an older pod, only the new debug container is rewritten
    subresource: ephemeralcontainers
    oldObject:
      spec:
        containers: &old [{name: app, image: "nginx:1.27"}]
        ephemeralContainers: [&first {name: first, image: "busybox:1.37"}]
    object: {spec: {containers: *old, ephemeralContainers: [*first, {name: second, image: "busybox:1.37"}]}}
    expect:
      verdict: allow
      object:
        spec:
          containers: *old
          ephemeralContainers: [*first, {image: "registry.example.com/docker.io/library/busybox:1.37"}]
