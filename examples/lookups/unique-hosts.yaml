apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: unique-hosts}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [networking.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [ingresses]}]
  reads:
    - {name: ingresses, apiVersion: networking.k8s.io/v1, kind: Ingress}
  variables:
    - name: hosts
      expression: object.spec.?rules.orValue([]).filter(r, has(r.host)).map(r, r.host)
    - name: clashes
      expression: |
        cluster.ingresses.list()
          .filter(other, other.metadata.namespace != request.namespace || other.metadata.name != request.name)
          .map(other, other.spec.?rules.orValue([]).filter(r, r.?host.orValue('') in variables.hosts)
            .map(r, '%s is taken by %s/%s'.format([r.host, other.metadata.namespace, other.metadata.name])))
          .flatten()
  validations:
    - expression: variables.clashes.size() == 0
      messageExpression: variables.clashes[0]
