apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Pod, metadata: {name: own, namespace: shop}, spec: {containers: [{name: app, image: registry.example.com/web}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: hub, namespace: shop}, spec: &hub {containers: [{name: app, image: nginx}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: elsewhere}, spec: *hub}
  - {apiVersion: apps/v1, kind: Deployment, metadata: {name: hub, namespace: shop}, spec: {template: {metadata: {}, spec: *hub}}}
