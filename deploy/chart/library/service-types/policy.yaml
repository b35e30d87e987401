# Services are of these types. One that predates the policy can keep its type.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: service-types}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [services]}
  variables:
    - name: types  # A setting.
      expression: "['ClusterIP', 'ExternalName', 'LoadBalancer']"
  validations:
    - expression: object.spec.type in variables.types || (oldObject != null && oldObject.spec.type == object.spec.type)
      messageExpression: "'the type %s is not among %s'.format([object.spec.type, variables.types.join(', ')])"
