# Images have a digest, or a tag other than `latest`. An update is judged by the images that it brings in.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: no-latest-tag}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  variables:
    - name: images
      expression: |
        [object, oldObject].map(pod, pod == null ? [] :
          (pod.spec.containers + pod.spec.?initContainers.orValue([]) + pod.spec.?ephemeralContainers.orValue([]))
            .map(c, c.?image.orValue(''))
          + pod.spec.?volumes.orValue([]).filter(v, has(v.image)).map(v, v.image.?reference.orValue('')))
    - name: floating
      expression: |
        variables.images[0].filter(image, !(image in variables.images[1])
          && !image.contains('@') && (image.endsWith(':latest') || !image.matches(':[^/]+$')))
  validations:
    - expression: variables.floating.size() == 0
      messageExpression: "'pin a version for ' + variables.floating.join(', ')"
