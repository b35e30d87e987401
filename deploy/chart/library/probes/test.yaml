apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: probes}
base:
  apiVersion: v1
  kind: Pod
  metadata: {name: web}
  spec:
    containers:
      - name: app
        image: registry.example.com/web:1
        readinessProbe: {httpGet: {port: 8080}}
        livenessProbe: {tcpSocket: {port: 8080}}
cases:
  - name: a plain init container needs none
    object: {spec: {initContainers: [{name: setup, image: "registry.example.com/web:1"}]}}
    expect: {verdict: allow}
  - name: a container without them is refused
    object: {spec: {containers: [{name: app, image: "registry.example.com/web:1"}]}}
    expect: {verdict: deny, message: "app needs a readinessProbe, app needs a livenessProbe"}
  - name: so is a sidecar
    object: {spec: {initContainers: [{name: proxy, image: "registry.example.com/web:1", restartPolicy: Always}]}}
    expect: {verdict: deny, message: proxy needs a readinessProbe}
  - name: a pod that runs to its end needs none
    object: {spec: {restartPolicy: Never, containers: [{name: app, image: "registry.example.com/web:1"}]}}
    expect: {verdict: allow}
