apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: unique-route-hosts}
given:
  - {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
  - {metadata: {name: first, namespace: shop}}
base:
  apiVersion: gateway.networking.k8s.io/v1
  kind: HTTPRoute
  metadata: {name: web}
  spec: {hostnames: [shop.example.com]}
cases:
  - name: a new host name passes
    object: {spec: {hostnames: [blog.example.com]}}
    expect: {verdict: allow}
  - name: another namespace's host name is refused
    object: {}
    expect: {verdict: deny, message: another namespace has the host name shop.example.com}
  - name: another kind of route cannot take it either
    object:
      {apiVersion: gateway.networking.k8s.io/v1, kind: GRPCRoute, metadata: {name: api}, spec: {hostnames: [shop.example.com]}}
    expect: {verdict: deny}
  - name: the namespace that has it can use it again
    object: {metadata: {namespace: shop}}
    expect: {verdict: allow}
