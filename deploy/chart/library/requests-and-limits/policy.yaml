# Every container and init container has these requests and limits, or its pod has them for all. Debug containers cannot
# have any.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: requests-and-limits}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/resize]}
  variables:
    - name: requests  # A setting.
      expression: "['cpu', 'memory']"
    - name: limits  # A setting.
      expression: "['memory']"
    - name: missing
      expression: |
        (object.spec.containers + object.spec.?initContainers.orValue([])).map(c,
          variables.requests
            .filter(r, c.?resources.requests[?r].or(object.spec.?resources.requests[?r]).orValue('0') == '0')
            .map(r, '%s needs a %s request'.format([c.name, r]))
          + variables.limits
            .filter(r, c.?resources.limits[?r].or(object.spec.?resources.limits[?r]).orValue('0') == '0')
            .map(r, '%s needs a %s limit'.format([c.name, r]))).flatten()
  validations:
    - expression: variables.missing.size() == 0
      messageExpression: variables.missing.join(', ')
