apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata: {name: ours}
policies: [../listed-registries.yaml, ../team.yaml]
resources: [resources.yaml]
variables: values.yaml
context: context.yaml
results:
  - {policy: listed-registries, kind: Pod, resources: [shop/own], result: pass}
  - {policy: listed-registries, kind: Pod, resources: [hub], result: fail}
  - {policy: listed-registries, kind: Deployment, resources: [hub], result: fail}
  - {policy: listed-registries, kind: Pod, resources: [elsewhere], result: skip}
  - {policy: team, kind: Pod, resources: [own], result: pass, patchedResources: patched.yaml}
  - {policy: team, kind: Deployment, resources: [hub], result: pass}
