# Pods with the label go to another scheduler, unless they name one. Without the objectSelector, all do.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: default-scheduler}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    objectSelector: {matchLabels: {tollgate.dev/workload: batch}}
  matchConditions:
    - {name: names-none, expression: object.spec.schedulerName == 'default-scheduler'}
  variables:
    - name: scheduler  # A setting.
      expression: "'batch-scheduler'"
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: "Object{spec: Object.spec{schedulerName: variables.scheduler}}"
