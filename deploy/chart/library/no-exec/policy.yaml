# In namespaces with the label, only these groups get into a container: by exec, attach or a debug container.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: no-exec}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CONNECT], resources: [pods/exec, pods/attach]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
    namespaceSelector: {matchLabels: {tollgate.dev/no-exec: "true"}}
  variables:
    - name: groups  # A setting.
      expression: "['on-call']"
  validations:
    - expression: request.userInfo.?groups.orValue([]).exists(group, group in variables.groups)
      messageExpression: "'containers in %s are closed to %s'.format([request.namespace, request.subResource])"
      reason: Forbidden
