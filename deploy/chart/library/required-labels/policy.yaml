# Every pod has these labels, and none loses one. A pod that predates the policy can still be updated.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: required-labels}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  variables:
    - name: labels  # A setting.
      expression: "['app.kubernetes.io/name']"
    - name: missing
      expression: |
        variables.labels.filter(label, object.metadata.?labels[?label].orValue('') == ''
          && (oldObject == null || oldObject.metadata.?labels[?label].orValue('') != ''))
  validations:
    - expression: variables.missing.size() == 0
      messageExpression: "'these labels are required: ' + variables.missing.join(', ')"
