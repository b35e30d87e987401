# Pods are of these quality-of-service classes. A resize cannot change the class.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: qos-class}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: classes  # A setting.
      expression: "['Guaranteed', 'Burstable']"
  validations:
    - expression: object.status.qosClass in variables.classes
      messageExpression: |
        'the QoS class is %s; set requests and limits for %s'.format([object.status.qosClass, variables.classes.join(' or ')])
