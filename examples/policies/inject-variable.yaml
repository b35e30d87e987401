# Adds a variable to every container that lacks it, so a second pass changes nothing.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: inject-variable
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  reinvocationPolicy: IfNeeded
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.containers.transformList(i, c,
            !c.?env.orValue([]).exists(e, e.name == 'ADDED_BY_WEBHOOK'),
            has(c.env)
              ? JSONPatch{op: 'add', path: '/spec/containers/%d/env/-'.format([i]),
                          value: {'name': 'ADDED_BY_WEBHOOK', 'value': 'true'}}
              : JSONPatch{op: 'add', path: '/spec/containers/%d/env'.format([i]),
                          value: [{'name': 'ADDED_BY_WEBHOOK', 'value': 'true'}]})
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: inject-variable
spec:
  policyName: inject-variable
