apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: exposed-services}
base:
  apiVersion: v1
  kind: Service
  metadata: {name: web}
  spec: {ports: [{port: 80}]}
cases:
  - name: the first load balancer passes
    object: &balancer {spec: {type: LoadBalancer}}
    expect: {verdict: allow}
  - name: a second is refused
    given: [&first {metadata: {name: first}, spec: {type: LoadBalancer}}]
    object: *balancer
    expect: {verdict: deny, message: "requested: services.loadbalancers=1, used: services.loadbalancers=1"}
  - name: another namespace has its own
    given: [{apiVersion: v1, kind: Namespace, metadata: {name: shop}}, *first]
    object: {metadata: {namespace: shop}, spec: {type: LoadBalancer}}
    expect: {verdict: allow}
  - name: four node ports are too many
    object: {spec: {type: NodePort, ports: [{name: a, port: 1}, {name: b, port: 2}, {name: c, port: 3}, {name: d, port: 4}]}}
    expect: {verdict: deny, message: "limited: services.nodeports=3"}
