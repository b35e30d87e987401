# Each value of the namespace label `team` gets this much, over all its namespaces.
apiVersion: tollgate.dev/v1
kind: ClusterQuota
metadata: {name: teams}
spec:
  namespaceSelector: {matchExpressions: [{key: team, operator: Exists}]}
  partitionBy: namespaceObject.metadata.labels.team
  hard:
    pods: "12"
    requests.cpu: "8"
    requests.nvidia.com/gpu: 2
    count/jobs.batch: 100
