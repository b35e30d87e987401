# Every container that lacks this variable gets it. Debug containers that a pod already has cannot change, and are left
# alone.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: inject-variable}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  reinvocationPolicy: IfNeeded
  variables:
    - name: name  # A setting.
      expression: "'CLUSTER_NAME'"
    - name: value  # A setting.
      expression: "'production'"
    - name: added
      expression: "{'name': variables.name, 'value': variables.value}"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          (oldObject == null ? ['containers', 'initContainers'] : ['ephemeralContainers']).map(list,
            object.spec[?list].orValue([]).transformList(i, c,
              !c.?env.orValue([]).exists(e, e.name == variables.name)
                && (oldObject == null || !oldObject.spec[?list].orValue([]).exists(old, old.name == c.name)),
              has(c.env)
                ? JSONPatch{op: 'add', path: '/spec/%s/%d/env/-'.format([list, i]), value: variables.added}
                : JSONPatch{op: 'add', path: '/spec/%s/%d/env'.format([list, i]), value: [variables.added]})).flatten()
