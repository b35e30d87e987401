# Each namespace gets this many load balancers and node ports. A load balancer's ports are node ports too.
apiVersion: tollgate.dev/v1
kind: ClusterQuota
metadata: {name: exposed-services}
spec:
  partitionBy: namespaceObject.metadata.name
  hard:
    services.loadbalancers: "1"
    services.nodeports: "3"
