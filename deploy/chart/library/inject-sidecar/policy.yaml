# A pod with the label gets this container, which starts before all others and runs beside them.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: inject-sidecar}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    objectSelector: {matchLabels: {tollgate.dev/sidecar: "true"}}
  variables:
    - name: name  # A setting.
      expression: "'proxy'"
    - name: image  # A setting.
      expression: "'registry.example.com/proxy:1'"
    - name: port  # A setting: where it listens once it is ready.
      expression: "15000"
    - name: resources  # A setting.
      expression: "{'requests': {'cpu': '10m', 'memory': '32Mi'}, 'limits': {'memory': '64Mi'}}"
    - name: sidecar
      expression: |
        cel.bind(probe, {'tcpSocket': {'port': variables.port}}, {
          'name': dyn(variables.name), 'image': dyn(variables.image), 'restartPolicy': dyn('Always'),
          'resources': dyn(variables.resources), 'readinessProbe': dyn(probe), 'livenessProbe': dyn(probe)})
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c, c.name == variables.name) ? [] :
            has(object.spec.initContainers)
              ? [JSONPatch{op: 'add', path: '/spec/initContainers/0', value: variables.sidecar}]
              : [JSONPatch{op: 'add', path: '/spec/initContainers', value: [variables.sidecar]}]
