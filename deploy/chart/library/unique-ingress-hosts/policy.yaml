# A host belongs to one namespace, whose Ingresses may share it. A wildcard such as *.example.com is a host of its own.
apiVersion: tollgate.dev/v1
kind: UniquenessPolicy
metadata: {name: unique-ingress-hosts}
spec:
  resources: [ingresses.networking.k8s.io]
  keys: object.spec.?rules.orValue([]).filter(rule, has(rule.host)).map(rule, rule.host)
  owner: object.metadata.namespace
  message: another namespace has the host
