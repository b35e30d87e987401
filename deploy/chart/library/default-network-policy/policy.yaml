# Each new namespace gets a NetworkPolicy under which its pods take connections only from each other. It comes back if
# somebody edits or deletes it.
apiVersion: policies.kyverno.io/v1
kind: GeneratingPolicy
metadata: {name: default-network-policy}
spec:
  evaluation:
    synchronize: {enabled: true}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [namespaces]}
  variables:
    - name: exceptNamespaces  # A setting.
      expression: "['ingress-nginx']"
    - name: spec  # A setting.
      expression: "{'podSelector': dyn({}), 'policyTypes': dyn(['Ingress']), 'ingress': dyn([{'from': [{'podSelector': {}}]}])}"
  generate:
    - expression: |
        object.metadata.name in variables.exceptNamespaces || generator.Apply(object.metadata.name, [{
          'apiVersion': dyn('networking.k8s.io/v1'),
          'kind': dyn('NetworkPolicy'),
          'metadata': dyn({'name': 'default'}),
          'spec': dyn(variables.spec),
        }])
