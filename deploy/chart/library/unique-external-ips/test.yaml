apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: unique-external-ips}
given:
  - {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
  - {metadata: {name: first, namespace: shop}}
base:
  apiVersion: v1
  kind: Service
  metadata: {name: web}
  spec: {ports: [{port: 80}], externalIPs: [192.0.2.1, "2001:db8::1"]}
cases:
  - name: a new address passes
    object: {spec: {externalIPs: [192.0.2.2]}}
    expect: {verdict: allow}
  - name: another namespace's address is refused
    object: {spec: {externalIPs: [192.0.2.1]}}
    expect: {verdict: deny, message: another namespace has the external IP 192.0.2.1}
  - name: so is another spelling of it
    object: {spec: {externalIPs: ["2001:DB8:0::1"]}}
    expect: {verdict: deny, message: "another namespace has the external IP 2001:db8::1"}
  - name: the namespace that has it can use it again
    object: {metadata: {namespace: shop}}
    expect: {verdict: allow}
