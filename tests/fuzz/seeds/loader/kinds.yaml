apiVersion: v1
kind: List
items:
  - apiVersion: tollgate.dev/v1
    kind: AdmissionPolicy
    metadata: {name: a}
    spec:
      matchConstraints: &pods
        resourceRules: [{apiGroups: [""], apiVersions: ["*"], operations: ["*"], resources: [pods, pods/*]}]
        objectSelector: {matchExpressions: [{key: app, operator: In, values: [web]}]}
      validations:
        - expression: >-
            object.spec.containers.all(c, c.image != '')
      mutations:
        - patchType: JSONPatch
          jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/metadata/labels/a', value: 'b'}]"}
      timeout: 1.5s
  - apiVersion: tollgate.dev/v1
    kind: RateLimit
    metadata: {name: r}
    spec: {matchConstraints: {<<: *pods}, key: request.userInfo, limit: {requests: 0x10, per: 1m, burst: 010}}
---
apiVersion: tollgate.dev/v1
kind: ClusterQuota
metadata: {name: q}
spec: {hard: {pods: 1_000, requests.cpu: !!str 1e3}, scopes: [NotTerminating], partitionBy: object.metadata.name}
---
apiVersion: tollgate.dev/v1
kind: PolicyException
metadata: {name: e}
spec: {policies: [a], matchConstraints: {namespaceSelector: {matchLabels: {a: "yes"}}}, expiresAt: 2030-01-01T00:00:00Z}
