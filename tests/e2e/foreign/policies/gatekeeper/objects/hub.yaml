{apiVersion: v1, kind: Pod, metadata: {name: hub}, spec: {containers: [{name: app, image: nginx}]}}
