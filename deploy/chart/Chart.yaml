apiVersion: v2
name: tollgate
description: A Kubernetes admission gateway
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
