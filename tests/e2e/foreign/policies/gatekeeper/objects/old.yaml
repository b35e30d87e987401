{apiVersion: v1, kind: Service, metadata: {name: old, namespace: shop}, spec: {selector: {app: web}}}
