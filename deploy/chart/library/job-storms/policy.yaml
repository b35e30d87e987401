# Jobs are created no faster than this in any one namespace. The key is not the user, since one controller creates the
# Jobs of every CronJob.
apiVersion: tollgate.dev/v1
kind: RateLimit
metadata: {name: job-storms}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs]}
  key: request.namespace
  limit: {requests: 20, per: 10m, burst: 30}
  failurePolicy: Ignore
