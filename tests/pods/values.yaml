# Quicker than the defaults, and small enough for one node.
image: {repository: local/tollgate, tag: "1", pullPolicy: Never}
certificates: {overlap: 12s}
gateway: {shutdownDelaySeconds: 5}
controller: {extraArgs: [--webhook-token-interval=15s]}
workers: {minReplicas: 1, maxReplicas: 3, scaleDownAfterSeconds: 10, shutdownDelaySeconds: 5, resources: {requests: {cpu: 100m}}}
redis: {image: "local/redis:1"}
