apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: unique-ingress-hosts}
given:
  - {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
  - {metadata: {name: first, namespace: shop}}
base:
  apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: web}
  spec:
    defaultBackend: {service: {name: web, port: {number: 80}}}
    rules: [{host: shop.example.com}]
cases:
  - name: a new host passes
    object: &blog {spec: {rules: [{host: blog.example.com}]}}
    expect: {verdict: allow}
  - name: another namespace's host is refused
    object: {}
    expect: {verdict: deny, message: another namespace has the host shop.example.com}
  - name: an Ingress cannot move to it
    oldObject: *blog
    object: {}
    expect: {verdict: deny}
  - name: the namespace that has it can use it again
    object: {metadata: {namespace: shop}}
    expect: {verdict: allow}
