# A host name of the Gateway API belongs to one namespace, whose routes may share it. A wildcard such as *.example.com is a
# host name of its own, and a route that names none claims none.
apiVersion: tollgate.dev/v1
kind: UniquenessPolicy
metadata: {name: unique-route-hosts}
spec:
  resources:
    - httproutes.gateway.networking.k8s.io
    - grpcroutes.gateway.networking.k8s.io
    - tlsroutes.gateway.networking.k8s.io
  keys: object.spec.?hostnames.orValue([])
  owner: object.metadata.namespace
  message: another namespace has the host name
