apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata: {name: uniqueselector}
spec:
  crd: {spec: {names: {kind: UniqueSelector}}}
  targets:
    - target: admission.k8s.gatekeeper.sh
      rego: |
        package uniqueselector

        violation[{"msg": msg}] {
          other := data.inventory.namespace[input.review.namespace][_].Service[name]
          name != input.review.name
          other.spec.selector == input.review.object.spec.selector
          msg := sprintf("%v has this selector", [name])
        }
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: UniqueSelector
metadata: {name: unique-selectors}
spec:
  match:
    kinds: [{apiGroups: [""], kinds: [Service]}]
