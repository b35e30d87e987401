# Deployments and StatefulSets spread their pods over these topologies. One replica is no excuse, since it can be scaled
# at any time. An update that leaves the constraints alone passes.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: topology-spread}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets]}
  matchConditions:
    - name: changed
      expression: |
        oldObject == null || object.spec.template.spec.?topologySpreadConstraints.orValue([])
          != oldObject.spec.template.spec.?topologySpreadConstraints.orValue([])
  variables:
    - name: keys  # A setting.
      expression: "['topology.kubernetes.io/zone']"
    # A constraint without a selector counts no pods, and so spreads nothing.
    - name: missing
      expression: |
        variables.keys.filter(key, !object.spec.template.spec.?topologySpreadConstraints.orValue([])
          .exists(constraint, constraint.topologyKey == key && has(constraint.labelSelector)))
  validations:
    - expression: variables.missing.size() == 0
      messageExpression: "'add a topologySpreadConstraint, with a labelSelector, for ' + variables.missing.join(', ')"
