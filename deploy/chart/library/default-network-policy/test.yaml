apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: default-network-policy}
base: {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
cases:
  - name: a new namespace gets it
    object: {}
    expect:
      verdict: allow
      generated:
        - kind: NetworkPolicy
          metadata: {name: default, namespace: shop}
          spec: {policyTypes: [Ingress], ingress: [{from: [{podSelector: {}}]}]}
  - name: a listed one does not
    object: {metadata: {name: ingress-nginx}}
    expect: {verdict: allow, generated: []}
