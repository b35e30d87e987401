# No pod has a folder of its node as a volume. Containers of every sort can mount only their pod's volumes, which never
# change.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: no-host-path}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: volumes
      expression: object.spec.?volumes.orValue([]).filter(v, has(v.hostPath)).map(v, v.name)
  validations:
    - expression: variables.volumes.size() == 0
      messageExpression: "'hostPath volumes are not allowed: ' + variables.volumes.join(', ')"
