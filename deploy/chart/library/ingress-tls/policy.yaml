# An Ingress has TLS, for every host that it serves.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: ingress-tls}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [networking.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [ingresses]}
  variables:
    - name: secured
      expression: object.spec.?tls.orValue([]).map(tls, tls.?hosts.orValue([])).flatten()
    - name: plain
      expression: |
        object.spec.?rules.orValue([]).filter(r, has(r.host)).map(r, r.host).filter(host,
          !(host in variables.secured) && !('*.' + host.substring(host.indexOf('.') + 1) in variables.secured))
  validations:
    - expression: has(object.spec.tls)
      message: the Ingress needs spec.tls
    - expression: "!has(object.spec.tls) || variables.plain.size() == 0"
      messageExpression: "'spec.tls does not cover ' + variables.plain.join(', ')"
