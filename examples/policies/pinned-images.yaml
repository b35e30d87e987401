# Tollgate's own kind needs no binding. This one only warns.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata:
  name: pinned-images
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/ephemeralcontainers]}
  variables:
    - name: unpinned
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([]) + object.spec.?ephemeralContainers.orValue([]))
          .map(c, c.image).filter(image, image.endsWith(':latest') || !image.matches(':[^/]+$'))
  validations:
    - expression: variables.unpinned.size() == 0
      messageExpression: "'pin a version for ' + variables.unpinned.join(', ')"
  validationActions: [Warn]
