apiVersion: admission.k8s.io/v1
kind: AdmissionReview
request:
  operation: UPDATE
  object: {apiVersion: v1, kind: Service, metadata: {name: new, namespace: shop}, spec: {selector: {app: web}}}
