# In a pod that keeps running, every container and sidecar has these probes. Other init containers, and debug
# containers, cannot have any.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: probes}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - {name: keeps-running, expression: object.spec.restartPolicy == 'Always'}
  variables:
    - name: probes  # A setting.
      expression: "['readinessProbe', 'livenessProbe']"
    - name: missing
      expression: |
        (object.spec.containers + object.spec.?initContainers.orValue([]).filter(c, has(c.restartPolicy)))
          .map(c, variables.probes.filter(probe, !(probe in c)).map(probe, '%s needs a %s'.format([c.name, probe])))
          .flatten()
  validations:
    - expression: variables.missing.size() == 0
      messageExpression: variables.missing.join(', ')
