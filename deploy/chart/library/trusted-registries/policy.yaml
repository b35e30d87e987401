# Images come from these registries, or paths in them. An update is judged by the images that it brings in.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: trusted-registries}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  variables:
    - name: registries  # A setting.
      expression: "['registry.example.com']"
    - name: images
      expression: |
        [object, oldObject].map(pod, pod == null ? [] :
          (pod.spec.containers + pod.spec.?initContainers.orValue([]) + pod.spec.?ephemeralContainers.orValue([]))
            .map(c, c.?image.orValue(''))
          + pod.spec.?volumes.orValue([]).filter(v, has(v.image)).map(v, v.image.?reference.orValue('')))
    - name: untrusted
      expression: |
        variables.images[0].filter(image, !(image in variables.images[1])
          && !variables.registries.exists(r, image.startsWith(r.endsWith('/') ? r : r + '/')))
  validations:
    - expression: variables.untrusted.size() == 0
      messageExpression: "'%s must come from %s'.format([variables.untrusted.join(', '), variables.registries.join(' or ')])"
