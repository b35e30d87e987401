apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: ingress-tls}
base:
  apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: web}
  spec:
    defaultBackend: {service: {name: web, port: {number: 80}}}
    rules: [{host: shop.example.com}]
cases:
  - name: a host with a certificate passes
    object: {spec: {tls: [{hosts: [shop.example.com], secretName: shop}]}}
    expect: {verdict: allow}
  - name: a wildcard covers one label, and no more
    object:
      spec:
        rules: [{host: shop.example.com}, {host: eu.shop.example.com}]
        tls: [{hosts: ["*.example.com"], secretName: all}]
    expect: {verdict: deny, message: spec.tls does not cover eu.shop.example.com}
  - name: an Ingress without TLS is refused
    object: {}
    expect: {verdict: deny, message: the Ingress needs spec.tls}
