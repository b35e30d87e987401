# Only a pod with a service account of its own has a token, in any of its containers.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: service-account-token}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - {name: default-account, expression: "object.spec.?serviceAccountName.orValue('default') == 'default'"}
  validations:
    - expression: object.spec.?automountServiceAccountToken.orValue(true) == false
      message: "set automountServiceAccountToken: false, or name a service account"
    - expression: |
        object.spec.?automountServiceAccountToken.orValue(true)
          || !object.spec.?volumes.orValue([]).exists(v, v.?projected.sources.orValue([]).exists(s, has(s.serviceAccountToken)))
      message: a volume with a token needs a service account of the pod's own
