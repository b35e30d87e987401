apiVersion: cli.kyverno.io/v1alpha1
kind: Context
spec:
  resources:
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: default}, data: {registries: registry.example.com}}
