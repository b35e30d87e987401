# Each value of the namespace label `team` gets this many GPUs, over all its namespaces. Those without the label share
# one lot.
apiVersion: tollgate.dev/v1
kind: ClusterQuota
metadata: {name: gpu-quota}
spec:
  partitionBy: namespaceObject.metadata.labels.?team.orValue('')
  hard:
    requests.nvidia.com/gpu: "4"
