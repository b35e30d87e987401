apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: topology-spread}
base:
  apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web}
  spec:
    selector: {matchLabels: {app: web}}
    template:
      metadata: {labels: {app: web}}
      spec:
        containers: [{name: app, image: "registry.example.com/web:1"}]
cases:
  - name: a spread over zones passes
    object: &spread
      spec:
        template:
          spec:
            topologySpreadConstraints:
              - topologyKey: topology.kubernetes.io/zone
                maxSkew: 1
                whenUnsatisfiable: ScheduleAnyway
                labelSelector: {matchLabels: {app: web}}
    expect: {verdict: allow}
  - name: none is refused
    object: {}
    expect: {verdict: deny, message: for topology.kubernetes.io/zone}
  - name: it cannot be taken away
    oldObject: *spread
    object: {}
    expect: {verdict: deny}
  - name: an older workload can be updated without
    oldObject: {}
    object: {spec: {replicas: 2}}
    expect: {verdict: allow}
