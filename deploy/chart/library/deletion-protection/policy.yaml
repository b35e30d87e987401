# An object with the label cannot be deleted until it is taken off. A namespace that has such an object stays
# Terminating, so label the namespace too.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: deletion-protection}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [DELETE]
        resources: [namespaces, configmaps, secrets, services, persistentvolumeclaims, persistentvolumes]
      - {apiGroups: [apps], apiVersions: [v1], operations: [DELETE], resources: [deployments, statefulsets, daemonsets]}
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        operations: [DELETE]
        resources: [customresourcedefinitions]
    objectSelector: {matchLabels: {tollgate.dev/protected: "true"}}
  validations:
    - expression: "false"
      message: take off the label tollgate.dev/protected first
      reason: Forbidden
