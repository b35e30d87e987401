apiVersion: v1
kind: Pod
metadata: {name: own, namespace: shop, labels: {team: shop}} # Patched.
spec: {containers: [{name: app, image: registry.example.com/web}]}
