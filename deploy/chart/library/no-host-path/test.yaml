apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: no-host-path}
base:
  apiVersion: v1
  kind: Pod
  metadata: {name: web}
  spec:
    containers: [{name: app, image: "registry.example.com/web:1"}]
cases:
  - name: other volumes pass
    object: {spec: {volumes: [{name: cache}, {name: settings, configMap: {name: web}}]}}
    expect: {verdict: allow}
  - name: a hostPath is refused
    object: {spec: {volumes: [{name: logs, hostPath: {path: /var/log}}]}}
    expect: {verdict: deny, message: "hostPath volumes are not allowed: logs"}
