apiVersion: tollgate.dev/v1
kind: PolicyTest
metadata: {name: job-deadlines}
base:
  apiVersion: batch/v1
  kind: Job
  metadata: {name: report}
  spec:
    template: &template
      spec:
        restartPolicy: Never
        containers: [{name: app, image: "registry.example.com/report:1"}]
cases:
  - name: an hour passes
    object: &hour {spec: {activeDeadlineSeconds: 3600}}
    expect: {verdict: allow}
  - name: no deadline is refused
    object: {}
    expect: {verdict: deny, message: set activeDeadlineSeconds to 86400 or less}
  - name: it cannot be put off
    oldObject: *hour
    object: {spec: {activeDeadlineSeconds: 90000}}
    expect: {verdict: deny}
  - name: a CronJob's Jobs need one too
    object:
      apiVersion: batch/v1
      kind: CronJob
      metadata: {name: nightly}
      spec: {schedule: "@daily", jobTemplate: {spec: {template: *template}}}
    expect: {verdict: deny}
