# Roles name their verbs, groups and resources. An update is judged by the rules that it brings in. Kubernetes' own
# roles have wildcards, so an audit lists them.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: no-wildcard-rbac}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [roles, clusterroles]
  variables:
    # An empty list of rules is sent as null.
    - name: rules
      expression: "[object, oldObject].map(role, role == null || role.?rules.orValue(null) == null ? [] : role.rules)"
  validations:
    - expression: |
        variables.rules[0].all(rule, rule in variables.rules[1]
          || !(rule.verbs + rule.?apiGroups.orValue([]) + rule.?resources.orValue([]) + rule.?nonResourceURLs.orValue([]))
            .exists(name, name == '*' || name.startsWith('*/')))
      message: name the verbs, groups and resources in place of *
