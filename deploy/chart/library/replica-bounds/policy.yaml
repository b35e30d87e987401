# Workloads have between these numbers of replicas, however they are scaled. One that is outside them may move towards
# them. ReplicaSets have no minimum, since a rollout takes them to zero.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: replica-bounds}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [deployments, deployments/scale, statefulsets, statefulsets/scale, replicasets, replicasets/scale]
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [replicationcontrollers, replicationcontrollers/scale]
  variables:
    - name: min  # A setting.
      expression: "0"
    - name: max  # A setting.
      expression: "20"
    # A Scale of zero has no such field.
    - name: replicas
      expression: object.spec.?replicas.orValue(0)
    - name: before
      expression: "oldObject == null ? variables.min : oldObject.spec.?replicas.orValue(0)"
  validations:
    - expression: variables.replicas <= math.greatest(variables.max, variables.before)
      messageExpression: "'%d replicas are more than %d'.format([variables.replicas, variables.max])"
    - expression: request.resource.resource == 'replicasets' || variables.replicas >= math.least(variables.min, variables.before)
      messageExpression: "'%d replicas are fewer than %d'.format([variables.replicas, variables.min])"
