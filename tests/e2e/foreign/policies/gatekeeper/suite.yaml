apiVersion: test.gatekeeper.sh/v1alpha1
kind: Suite
metadata: {name: ours}
tests:
  - name: registries
    template: registries.yaml
    constraint: registries.yaml
    cases:
      - name: Docker Hub
        object: objects/hub.yaml
        assertions: [{violations: 1, message: "nginx is not from"}]
      - name: another kind
        object: objects/old.yaml
        assertions: [{violations: no}]
      - {name: later, skip: true}
  - name: selectors
    template: selectors.yaml
    constraint: selectors.yaml
    cases:
      - name: a twin
        object: objects/review.yaml
        inventory: [objects/old.yaml]
        assertions: [{message: ^old has}]
  - {name: a mistyped parameter, template: registries.yaml, constraint: objects/mistyped.yaml, invalid: true}
