apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: service-types}
base:
  apiVersion: v1
  kind: Service
  metadata: {name: web}
  spec: {ports: [{port: 80}]}
cases:
  - name: the default type passes
    object: {}
    expect: {verdict: allow}
  - name: a NodePort is refused
    object: &node-port {spec: {type: NodePort}}
    expect: {verdict: deny, message: the type NodePort is not among}
  - name: a Service cannot become one
    oldObject: {}
    object: *node-port
    expect: {verdict: deny}
  - name: an older one can be updated
    oldObject: *node-port
    object: {metadata: {labels: {tier: front}}, spec: {type: NodePort}}
    expect: {verdict: allow}
