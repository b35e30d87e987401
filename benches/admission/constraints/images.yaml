apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: imagesources}
spec:
  crd:
    spec:
      names: {kind: ImageSources}
      validation:
        openAPIV3Schema:
          type: object
          properties:
            prefixes: {type: array, items: {type: string}}
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package imagesources

        images[image] {
          image := input.review.object.spec[["containers", "initContainers"][_]][_].image
        }

        violation[{"msg": sprintf("%v is not from a listed registry", [image])}] {
          images[image]
          not strings.any_prefix_match(image, input.parameters.prefixes)
        }

        violation[{"msg": sprintf("%v has no version", [image])}] {
          images[image]
          not regex.match(`(:v?[0-9][^/]*|@sha256:.*)$`, image)
        }
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: ImageSources
metadata: {name: image-sources}
spec:
  match:
    kinds: [{apiGroups: [""], kinds: [Pod]}]
  parameters:
    prefixes: [registry.example.com/]
