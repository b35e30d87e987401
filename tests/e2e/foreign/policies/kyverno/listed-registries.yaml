apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata: {name: listed-registries}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {tier: live}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}]
  variables:
    - name: listed
      expression: resource.Get("v1", "configmaps", "default", "settings").data.registries.split(',')
  validations:
    - expression: object.spec.containers.all(c, image(c.image).registry() in variables.listed)
      message: the registry is not listed
