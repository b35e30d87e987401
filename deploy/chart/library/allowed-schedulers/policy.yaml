# Pods name one of these schedulers. With a misspelt one, a pod would wait for ever.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: allowed-schedulers}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: schedulers  # A setting.
      expression: "['default-scheduler', 'batch-scheduler']"
  validations:
    - expression: object.spec.schedulerName in variables.schedulers
      messageExpression: "'the scheduler %s is not among %s'.format([object.spec.schedulerName, variables.schedulers.join(', ')])"
