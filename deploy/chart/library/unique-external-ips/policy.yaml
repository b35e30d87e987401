# An address in a Service's externalIPs belongs to one namespace, whose Services may share it on different ports.
apiVersion: tollgate.dev/v1
kind: UniquenessPolicy
metadata: {name: unique-external-ips}
spec:
  resources: [services]
  # One address can be written in several ways. An address that is not in a usual form fails, and so is refused.
  keys: object.spec.?externalIPs.orValue([]).map(address, string(ip(address)))
  owner: object.metadata.namespace
  message: another namespace has the external IP
