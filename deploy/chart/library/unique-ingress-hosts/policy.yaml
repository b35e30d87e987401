# A host belongs to one namespace, whose Ingresses may share it. Two that are created at the same moment do not see each
# other.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: unique-ingress-hosts}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [networking.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [ingresses]}
  reads:
    - {name: ingresses, apiVersion: networking.k8s.io/v1, kind: Ingress}
  variables:
    - name: added
      expression: |
        object.spec.?rules.orValue([]).filter(r, has(r.host)).map(r, r.host)
          .filter(host, oldObject == null || !oldObject.spec.?rules.orValue([]).exists(r, r.?host.orValue('') == host))
    - name: taken
      expression: |
        variables.added.size() == 0 ? [] : cluster.ingresses.list()
          .filter(other, other.metadata.namespace != request.namespace)
          .map(other, other.spec.?rules.orValue([]).map(r, r.?host.orValue('')).filter(host, host in variables.added))
          .flatten()
  validations:
    - expression: variables.taken.size() == 0
      messageExpression: "'another namespace has the host ' + variables.taken[0]"
