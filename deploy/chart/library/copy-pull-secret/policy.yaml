# Every namespace gets a copy of one Secret, which follows its source. Anyone who may read Secrets or run pods in any
# namespace can then read it.
apiVersion: policies.kyverno.io/v1
kind: GeneratingPolicy
metadata: {name: copy-pull-secret}
spec:
  evaluation:
    generateExisting: {enabled: true}
    synchronize: {enabled: true}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [namespaces]}
  variables:
    - name: sourceNamespace  # A setting.
      expression: "'tollgate'"
    - name: secretName  # A setting.
      expression: "'pull-secret'"
  generate:
    - expression: |
        object.metadata.name == variables.sourceNamespace || generator.Apply(object.metadata.name,
          [resource.Get('v1', 'secrets', variables.sourceNamespace, variables.secretName)])
