# What comes from the database is the same on every replica, so these take its max.
groups:
  - name: nowlab-service
    rules:
      - alert: NowlabDown
        expr: absent(up{job="nowlab"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica answers, or the database is away. Nothing is estimated.

      - alert: NowlabReplicaDown
        expr: up{job="nowlab"} == 0 and on (job) up{job="nowlab"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The replica {{ $labels.instance }} does not answer.

      - alert: NowlabRequestsFail
        expr: >
          sum(rate(nowlab_requests_total{status=~"5..|429", route!~"/health/.*"}[5m]))
          > 0.05 * sum(rate(nowlab_requests_total{route!~"/health/.*|/metrics"}[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of requests fail or are turned away. The log has the cause.

      - alert: NowlabEstimatesSlow
        expr: >
          histogram_quantile(0.95,
            sum by (le) (rate(nowlab_request_duration_seconds_bucket{route="/predict"}[5m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of estimates take more than a second.

      - alert: NowlabNoWorker
        expr: max(nowlab_job_workers) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: No job worker is alive, so no model is trained.

      - alert: NowlabTrainingBehind
        expr: max(nowlab_job_backlog) > 5 * max(nowlab_job_workers) and max(nowlab_job_workers) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Over 5 sensors for each worker have been due for training for an hour.

      - alert: NowlabConnectorDown
        expr: max by (connector, kind) (nowlab_connector_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The connector {{ $labels.connector }} is not running.

  - name: nowlab-sensors
    rules:
      # A sensor with slower samples, or with pauses between batches, needs a longer time.
      - alert: NowlabSensorSilent
        expr: time() - max by (sensor) (nowlab_last_sample_timestamp_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The newest sample of {{ $labels.sensor }} is over 30 minutes old.

      # A stopped plant is bad too, so silence this one for a shutdown.
      - alert: NowlabEstimatesBad
        expr: >
          max by (sensor) (nowlab_recent_estimates{status="bad"})
          > 0.5 * sum by (sensor) (max by (sensor, status) (nowlab_recent_estimates))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Most of the newest estimates of {{ $labels.sensor }} are bad.

      - alert: NowlabTrainingFailed
        expr: max by (sensor) (nowlab_failed_methods) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The last training of {{ $labels.sensor }} failed.

      # By the best of its methods, since a member may be poor while the estimate is not.
      - alert: NowlabBehindLastLab
        expr: >
          min by (sensor) (nowlab_lab_rmse / nowlab_last_lab_rmse and nowlab_lab_scored_results >= 20)
          > 1.2
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Repeating the last lab value does better than {{ $labels.sensor }}.
