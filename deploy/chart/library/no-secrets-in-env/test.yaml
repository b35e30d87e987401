apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: no-secrets-in-env}
base:
  apiVersion: v1
  kind: Pod
  metadata: {name: web}
  spec:
    containers: [{name: app, image: "registry.example.com/web:1"}]
cases:
  - name: plain variables pass
    object:
      spec:
        containers: [{name: app, image: "registry.example.com/web:1", env: [{name: TOKEN_FILE, value: /run/token}]}]
    expect: {verdict: allow}
  - name: a key of a Secret is refused
    object:
      spec:
        containers:
          - {name: app, image: "registry.example.com/web:1", env: [{name: DSN, valueFrom: {secretKeyRef: {name: db, key: dsn}}}]}
    expect: {verdict: deny, message: DSN of app}
  - name: so is a literal password in an init container
    object: {spec: {initContainers: [{name: setup, image: "registry.example.com/web:1", env: [{name: DB_PASSWORD, value: example}]}]}}
    expect: {verdict: deny, message: DB_PASSWORD of setup}
  - name: and a whole Secret in a debug container
    subresource: ephemeralcontainers
    oldObject: {}
    object: {spec: {ephemeralContainers: [{name: debug, image: "registry.example.com/web:1", envFrom: [{secretRef: {name: db}}]}]}}
    expect: {verdict: deny, message: envFrom of debug}
