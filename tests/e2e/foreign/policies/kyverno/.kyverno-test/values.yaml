apiVersion: cli.kyverno.io/v1alpha1
kind: Values
namespaceSelector: [{name: shop, labels: {tier: live}}]
