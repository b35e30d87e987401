apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: no-wildcard-rbac}
base:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: {name: reader}
  rules: [{apiGroups: [""], resources: [pods], verbs: [get, list]}]
cases:
  - name: named verbs pass
    object: {}
    expect: {verdict: allow}
  - name: so does a role without rules
    object: {rules: []}
    expect: {verdict: allow}
  - name: all verbs are refused
    object: &all {rules: [{apiGroups: [""], resources: [pods], verbs: ["*"]}]}
    expect: {verdict: deny, message: in place of *}
  - name: so is a subresource of everything, in a ClusterRole
    object:
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRole
      metadata: {name: scaler}
      rules: [{apiGroups: [apps], resources: ["*/scale"], verbs: [update]}]
    expect: {verdict: deny}
  - name: a role cannot gain a wildcard
    oldObject: {}
    object: *all
    expect: {verdict: deny}
