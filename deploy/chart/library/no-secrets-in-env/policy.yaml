# Secrets are mounted as files, since variables leak into logs and child processes. A variable with a name like a
# credential's may not have a literal value either.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: no-secrets-in-env}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  variables:
    - name: credentials  # A setting.
      expression: "'(?i)(password|passwd|secret|token|(api|access|private)_?key)$'"
    # Of a pod that exists, only the debug containers that are being added.
    - name: containers
      expression: |
        oldObject == null
          ? object.spec.containers + object.spec.?initContainers.orValue([])
          : object.spec.?ephemeralContainers.orValue([])
              .filter(c, !oldObject.spec.?ephemeralContainers.orValue([]).exists(old, old.name == c.name))
    - name: found
      expression: |
        variables.containers.map(c,
          c.?env.orValue([])
            .filter(e, e.?valueFrom.secretKeyRef.hasValue() || (has(e.value) && e.name.matches(variables.credentials)))
            .map(e, '%s of %s'.format([e.name, c.name]))
          + c.?envFrom.orValue([]).filter(from, has(from.secretRef)).map(from, 'envFrom of ' + c.name)).flatten()
  validations:
    - expression: variables.found.size() == 0
      messageExpression: "'mount a Secret as a file in place of ' + variables.found.join(', ')"
