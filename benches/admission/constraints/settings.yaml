apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: containersettings}
spec:
  crd:
    spec:
      names: {kind: ContainerSettings}
      validation:
        openAPIV3Schema:
          type: object
          properties:
            paths: {type: array, items: {type: string}}
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package containersettings

        violation[{"msg": msg}] {
          container := input.review.object.spec.containers[_]
          path := input.parameters.paths[_]
          not object.get(container, split(path, "."), false)
          msg := sprintf("%v must set %v", [container.name, path])
        }
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: ContainerSettings
metadata: {name: hardening}
spec:
  match:
    kinds: [{apiGroups: [""], kinds: [Pod]}]
  parameters:
    paths: [securityContext.runAsNonRoot, securityContext.readOnlyRootFilesystem, securityContext.seccompProfile]
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: ContainerSettings
metadata: {name: sizing}
spec:
  match:
    kinds: [{apiGroups: [""], kinds: [Pod]}]
  parameters:
    paths: [resources.requests.cpu, resources.requests.memory, resources.limits.memory, readinessProbe]
