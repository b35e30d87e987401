# Nobody else is given these ClusterRoles, in the cluster or in a namespace. Those who have them can be taken out.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: no-cluster-admin}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [rolebindings, clusterrolebindings]
  variables:
    - name: roles  # A setting.
      expression: "['cluster-admin']"
  validations:
    - expression: |
        object.roleRef.kind != 'ClusterRole' || !(object.roleRef.name in variables.roles)
          || (oldObject != null && object.?subjects.orValue([]).all(subject, subject in oldObject.?subjects.orValue([])))
      messageExpression: "'%s cannot be granted'.format([object.roleRef.name])"
