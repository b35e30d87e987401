apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: imageprefix}
spec:
  crd:
    spec:
      names: {kind: ImagePrefix}
      validation:
        openAPIV3Schema:
          type: object
          properties:
            prefix: {type: string, default: registry.example.com/}
  targets:
    - target: admission.k8s.gatekeeper.sh
      code:
        - engine: K8sNativeValidation
          source:
            variables:
              - name: others
                expression: variables.anyObject.spec.containers.map(c, c.image).filter(i, !i.startsWith(variables.params.prefix))
            validations:
              - expression: variables.others == []
                messageExpression: "'CEL: ' + variables.others[0] + ' is not from ' + params.spec.parameters.prefix"
        - engine: Rego
          source:
            version: v1
            rego: |
              package imageprefix

              import data.lib.pods

              violation contains {"msg": sprintf("Rego: %v is not from %v", [image, input.parameters.prefix])} if {
                some image in pods.images
                not startswith(image, input.parameters.prefix)
              }
            libs:
              - |
                package lib.pods

                images contains c.image if some c in input.review.object.spec.containers
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: ImagePrefix
metadata: {name: own-registry}
spec:
  match:
    kinds: [{apiGroups: [""], kinds: [Pod]}]
  parameters: {}
