# No user creates more than ten Jobs a second, except in the namespace `batch`.
apiVersion: tollgate.dev/v1
kind: RateLimit
metadata: {name: job-storms}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs]}]
  key: request.userInfo.username
  limit: {requests: 10, per: 1s, burst: 20}
  failurePolicy: Ignore
---
apiVersion: tollgate.dev/v1
kind: PolicyException
metadata: {name: batch-jobs}
spec:
  policies: [job-storms]
  matchConstraints: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: batch}}}
  reason: the queue paces itself
