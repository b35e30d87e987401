apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: no-cluster-admin}
base:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: {name: operators}
  roleRef: {kind: ClusterRole, name: cluster-admin}
  subjects: [{kind: Group, name: operators}]
cases:
  - name: another role passes
    object: {roleRef: {name: view}}
    expect: {verdict: allow}
  - name: cluster-admin is refused
    object: {}
    expect: {verdict: deny, message: cluster-admin cannot be granted}
  - name: in a namespace too
    object:
      apiVersion: rbac.authorization.k8s.io/v1
      kind: RoleBinding
      metadata: {name: operators}
      roleRef: {kind: ClusterRole, name: cluster-admin}
    expect: {verdict: deny}
  - name: nobody can join an older binding
    oldObject: {}
    object: &two {subjects: [{kind: Group, name: operators}, {kind: Group, name: developers}]}
    expect: {verdict: deny}
  - name: but they can leave it
    oldObject: *two
    object: {}
    expect: {verdict: allow}
