# Pods have one of these priority classes. The empty name stands for none.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: priority-classes}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: classes  # A setting.
      expression: "['', 'low', 'normal']"
  validations:
    - expression: object.spec.?priorityClassName.orValue('') in variables.classes
      messageExpression: |
        'the priority class "%s" is not among "%s"'
          .format([object.spec.?priorityClassName.orValue(''), variables.classes.join('", "')])
