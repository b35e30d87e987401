apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: copy-pull-secret}
given:
  - apiVersion: v1
    kind: Secret
    metadata: {name: pull-secret, namespace: tollgate}
    type: kubernetes.io/dockerconfigjson
    data: {.dockerconfigjson: e30=}
base: {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
cases:
  - name: a namespace gets a copy
    object: {}
    expect:
      verdict: allow
      generated:
        - {kind: Secret, metadata: {name: pull-secret, namespace: shop}, data: {.dockerconfigjson: e30=}}
  - name: the source's own namespace gets none
    object: {metadata: {name: tollgate}}
    expect: {verdict: allow, generated: []}
