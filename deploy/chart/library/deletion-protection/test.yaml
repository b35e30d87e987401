apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: deletion-protection}
base:
  apiVersion: v1
  kind: ConfigMap
  metadata: {name: settings}
cases:
  - name: a protected object stays
    operation: DELETE
    object: &protected {metadata: {labels: {tollgate.dev/protected: "true"}}}
    expect: {verdict: deny, message: take off the label}
  - name: so does a protected namespace
    operation: DELETE
    object: {apiVersion: v1, kind: Namespace, metadata: {name: vault, labels: {tollgate.dev/protected: "true"}}}
    expect: {verdict: deny}
  - name: the label can be taken off
    oldObject: *protected
    object: {}
    expect: {verdict: allow}
  - name: other objects can be deleted
    operation: DELETE
    object: {}
    expect: {verdict: allow}
