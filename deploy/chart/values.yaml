image:
  # No image is published. Build one with scripts/image, and name it here.
  repository: tollgate
  # The chart's appVersion by default. Quote a tag such as "1.10" or "0123", which YAML would read as another number.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Policy files, by name: --set-file 'policies.base\.yaml=base.yaml'
policies: {}

# Policies of the library, by name. `settings` replaces those that the policy marks, and `spec` whole fields:
#   trusted-registries: {settings: {registries: [ghcr.io/example]}, spec: {validationActions: [Audit]}}
#   no-host-path: {enabled: true}
library: {}

# The engines whose objects tollgate enforces as they are in the cluster: gatekeeper, kyverno or both. The chart installs
# none of their CustomResourceDefinitions. With Helm's --set, write 'adopt={gatekeeper,kyverno}'.
adopt: []
# Runs the adopted policies beside their own engine. They then deny nothing, mutate nothing and get no status from tollgate.
shadow: false

# These apply when gatekeeper is adopted.
gatekeeper:
  # The namespace that has Gatekeeper's Config.
  namespace: gatekeeper-system
  # The namespaces on which Gatekeeper's ignore label counts, such as [kube-system, "team-*"].
  exemptNamespaces: []

# These apply when kyverno is adopted.
kyverno:
  # The namespaces whose PolicyExceptions count, or ["*"] for all.
  exceptionNamespaces: []
  # Kyverno's ConfigMap with its resource filters, as NAMESPACE/NAME.
  config: ""

audit:
  # How often the controller judges the stored objects, such as 1h. It also does so when policies change. By default it
  # never does, unless gatekeeper is adopted without `shadow`. Then it does so every 60s.
  interval: ""

# Keeps Reports and ClusterReports of what the policies make of the stored objects. The role `view` may read a namespace's.
reports: false
# Runs Kyverno's policies that generate, change and delete stored objects, with the rights in `rbac.managed`.
manageResources: false
# Writes an Event for denials and Audit findings, in the object's namespace.
events: true
# Warns whoever applies a workload that its pods would be refused.
workloadWarnings: true
# Lets the roles `edit` and `admin` write NamespacePolicies, which can only tighten their own namespace.
namespacePolicies: false

# Reviews for `tollgate replay`, which each gateway keeps for as long as its pod lasts. They have whole objects.
recording:
  enabled: false
  sample: 1
  maxBytes: 256Mi

# Kubernetes' admission plugins.
plugins:
  # Those to run, such as [AlwaysPullImages, PodNodeSelector].
  enable: []
  # By plugin, what its entry in an AdmissionConfiguration would have under `configuration`.
  configuration: {}
  # Those that your AdmissionPolicy objects name. They get their permissions, and are not switched on.
  permit: []
  # A Secret for workers to have in /etc/tollgate/plugin-secret, such as ImagePolicyWebhook's kubeconfig.
  secret: ""

# What policies may ask outside the cluster, and with which credentials.
lookups:
  # Registries and services, each HOST[:PORT] or *.DOMAIN[:PORT]. A registry that a cluster-wide policy spells out needs no entry.
  destinations: []
  # Pull secrets in the release's namespace, to try on every registry.
  pullSecrets: []
  # Further Secrets in that namespace that policies name, with credentials or with a key.
  secrets: []
  # A ConfigMap whose ca.crt has authorities to trust besides the system's.
  caConfigMap: ""
  # A ConfigMap whose trusted_root.json takes the place of the public Sigstore's.
  trustedRootConfigMap: ""
  # A Secret with the tls.crt and tls.key to show to providers of external data.
  providerTlsSecret: ""

# The deadline of a request. kube-apiserver waits 3s, so more than 2.7s has no effect.
budget: 2s
# What requests should stay under. The latency alerts count against it.
latencyObjective: 10ms
logLevel: info

decisionLog:
  # stderr, stdout or "off". Denials and errors are always logged.
  stream: stderr
  # The share of allowed requests to log too.
  sample: 0

tracing:
  # A collector that takes OTLP over gRPC, such as http://collector.monitoring.svc:4317.
  endpoint: ""
  # The share to trace of the requests that come without a trace.
  sample: 0.01

monitoring:
  # For the Prometheus Operator. The labels are those that its selectors ask for.
  serviceMonitors: {enabled: false, interval: 15s, labels: {}}
  rules:
    enabled: false
    labels: {}
    # The shares of requests that should be within latencyObjective, and not refused for an outage.
    latencyTarget: 0.99
    availabilityTarget: 0.999
    # Where those on call can read docs/runbook.md. Alerts link to its entries.
    runbookUrl: docs/runbook.md
  # ConfigMaps for Grafana to load, by default in the release's namespace.
  dashboards: {enabled: false, namespace: "", labels: {grafana_dashboard: "1"}, annotations: {}}

exemptions:
  # Any of own-namespace, kube-system, apiserver, leases, nodes, reviews, own-objects.
  disable: []
  # More namespaces whose requests never reach tollgate.
  namespaces: []

certificates:
  # controller, cert-manager or secrets. With secrets, you provide <release>-gateway-tls and <release>-worker-tls.
  source: controller
  # For controller: how long certificates last.
  validity: 8760h
  # How long each step of a renewal, or a new key for the webhook token, has to reach every pod.
  overlap: 10m
  # For cert-manager: an issuer that fills in ca.crt, such as {kind: Issuer, name: tollgate-ca}.
  issuerRef: {}

# Runs the gateways on their nodes' network, for a control plane that cannot reach pod addresses. Each gateway then needs a
# node of its own, and the namespace must allow privileged pods.
hostNetwork: false

gateway:
  replicas: 2
  # With hostNetwork, the ports for the webhooks and for health and metrics. They must be free on the nodes.
  hostPorts: {https: 18443, ops: 19080}
  # How long a pod keeps answering once it is told to stop.
  shutdownDelaySeconds: 10
  # To require kube-apiserver's client certificate: a ConfigMap with ca.crt, and the names to allow.
  clientCA: {configMap: "", names: []}
  resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {memory: 768Mi}}
  extraArgs: []

controller:
  replicas: 2
  quotaHorizon: 60s
  resources: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 512Mi}}
  extraArgs: []

# What every pool has, unless its entry in `pools` says otherwise.
workers:
  minReplicas: 2
  # With as many as minReplicas, there is no autoscaler.
  maxReplicas: 20
  # cpu, or saturation, which needs an adapter that serves tollgate_worker_saturation as a pod metric.
  scaleOn: cpu
  targetCPUUtilization: 70
  targetSaturation: 500m
  scaleDownAfterSeconds: 300
  # Longer than cluster DNS caches an answer, so that gateways know a new worker before an old one goes.
  shutdownDelaySeconds: 35
  resources: {requests: {cpu: 250m, memory: 128Mi}, limits: {memory: 1Gi}}
  extraArgs: []

pools:
  default: {}

redis:
  # An external Redis. Without one, a single server is installed.
  url: ""
  # A Secret with the key `password`. For the installed server, one is made by default.
  passwordSecret: ""
  # For an external Redis: a Secret with ca.crt, and perhaps tls.crt and tls.key.
  tlsSecret: ""
  image: redis:8-alpine
  maxMemory: 256mb
  resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {memory: 384Mi}}

# The chart works out the permissions for `policies` and `library`. List here what the policies that you apply as objects
# need, and any Secrets, subresources and wildcards, which the chart never grants for a policy by itself.
rbac:
  # The paramKinds and `reads` of your policies, such as {apiGroups: [""], resources: [configmaps]}. Workers may read them.
  params: []
  # What your quotas count. The controller may read them.
  counted:
    - {apiGroups: [""], resources: [pods, services, persistentvolumeclaims]}
    - {apiGroups: [apps], resources: [deployments, statefulsets]}
    - {apiGroups: [batch], resources: [jobs, cronjobs]}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims]}
  # With manageResources, what policies generate, change and delete. A rule grants all verbs for that, unless it has `verbs`, such
  # as [get, list, watch] for a kind that is only a trigger. Namespaces can always be read.
  managed:
    - {apiGroups: [""], resources: [configmaps, limitranges, resourcequotas]}
    - {apiGroups: [networking.k8s.io], resources: [networkpolicies]}
  # What your policies are about. When the controller audits or reports, it may read them, and `params` too.
  audited:
    - {apiGroups: [""], resources: [pods, services, persistentvolumeclaims, replicationcontrollers]}
    - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets, replicasets]}
    - {apiGroups: [batch], resources: [jobs, cronjobs]}
    - {apiGroups: [networking.k8s.io], resources: [ingresses]}
    - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings, clusterroles, clusterrolebindings]}

networkPolicy:
  enabled: true
  # The peers that may connect to the gateways, and those that may read metrics. Anyone by default. Either way, a gateway
  # answers only calls that have the webhook token.
  apiserver: []
  monitoring: []
  # With hostNetwork, the peers that cover the nodes' addresses, from which gateways call workers and Redis. Anyone by default.
  nodes: []

# For every pod. A class of the release's name is made by default.
priorityClassName: ""
nodeSelector: {}
affinity: {}
tolerations: []
# For every pod but Redis, which a change would restart. The labels that the chart itself sets are refused.
podLabels: {}
podAnnotations: {}
