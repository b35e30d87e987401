apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: job-storms}
base:
  apiVersion: batch/v1
  kind: Job
  metadata: {generateName: report-}
  spec:
    template:
      spec:
        restartPolicy: Never
        containers: [{name: app, image: "registry.example.com/report:1"}]
cases:
  - name: a burst passes
    times: 30
    object: {}
    expect: {verdict: allow}
  - name: a storm does not
    times: 31
    object: {}
    expect: {verdict: deny, message: rate limit exceeded}
