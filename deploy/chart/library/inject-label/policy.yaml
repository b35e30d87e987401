# Every new pod gets those of these labels that it lacks.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: inject-label}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: labels  # A setting.
      expression: "{'environment': 'production'}"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          variables.labels.transformList(key, value, !object.metadata.?labels[?key].hasValue(),
            JSONPatch{op: 'add', path: '/metadata/labels/' + jsonpatch.escapeKey(key), value: value})
