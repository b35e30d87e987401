# Jobs, and those of CronJobs, end within this many seconds. An update that leaves the deadline alone passes.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: job-deadlines}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
  variables:
    - name: maxSeconds  # A setting.
      expression: "86400"
    - name: deadlines
      expression: |
        [object, oldObject].filter(it, it != null)
          .map(it, it.spec.?jobTemplate.spec.orValue(it.spec).?activeDeadlineSeconds.orValue(-1))
  validations:
    - expression: |
        (variables.deadlines[0] >= 0 && variables.deadlines[0] <= variables.maxSeconds)
          || (oldObject != null && variables.deadlines[0] == variables.deadlines[1])
      messageExpression: "'set activeDeadlineSeconds to %d or less'.format([variables.maxSeconds])"
