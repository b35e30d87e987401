{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: ImagePrefix, metadata: {name: mistyped}, spec: {parameters: {prefix: 7}}}
