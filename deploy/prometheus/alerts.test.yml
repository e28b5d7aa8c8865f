# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: one replica is lost, then both
    interval: 1m
    input_series:
      - {series: 'up{job="nowlab", instance="a"}', values: 1x4 0x30}
      - {series: 'up{job="nowlab", instance="b"}', values: 1x19 0x15}
    alert_rule_test:
      - {eval_time: 15m, alertname: NowlabDown}
      - eval_time: 15m
        alertname: NowlabReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: nowlab, instance: a}
            exp_annotations: {summary: The replica a does not answer.}
      - {eval_time: 30m, alertname: NowlabReplicaDown}
      - eval_time: 30m
        alertname: NowlabDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica answers, or the database is away. Nothing is estimated.

  - name: requests begin to fail and to drag, and probes neither count nor dilute
    interval: 1m
    input_series:
      - {series: 'nowlab_requests_total{route="/predict", status="200"}', values: 0+100x60}
      - {series: 'nowlab_requests_total{route="/predict", status="503"}', values: 0x29 0+10x30}
      - {series: 'nowlab_requests_total{route="/health/workers", status="503"}', values: 0+900x60}
      - series: 'nowlab_request_duration_seconds_bucket{route="/predict", le="1.0"}'
        values: 0+100x29 3000+50x30
      - series: 'nowlab_request_duration_seconds_bucket{route="/predict", le="2.5"}'
        values: 0+100x60
      - series: 'nowlab_request_duration_seconds_bucket{route="/predict", le="+Inf"}'
        values: 0+100x60
    alert_rule_test:
      - {eval_time: 25m, alertname: NowlabRequestsFail}
      - {eval_time: 25m, alertname: NowlabEstimatesSlow}
      - eval_time: 55m
        alertname: NowlabRequestsFail
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Over 5% of requests fail or are turned away. The log has the cause.
      - eval_time: 55m
        alertname: NowlabEstimatesSlow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Over 5% of estimates take more than a second.}

  - name: a worker falls behind, and then dies
    interval: 1m
    input_series:
      - {series: 'nowlab_job_workers{instance="a"}', values: 1x79 0x20}
      - {series: 'nowlab_job_backlog{instance="a"}', values: 2x9 30x90}
    alert_rule_test:
      - {eval_time: 65m, alertname: NowlabTrainingBehind}
      - eval_time: 75m
        alertname: NowlabTrainingBehind
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over 5 sensors for each worker have been due for training for an hour.
      - {eval_time: 75m, alertname: NowlabNoWorker}
      - {eval_time: 90m, alertname: NowlabTrainingBehind}
      - eval_time: 90m
        alertname: NowlabNoWorker
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No job worker is alive, so no model is trained."}

  - name: two replicas report one troubled sensor and connector, beside sound ones
    interval: 1m
    input_series:
      - {series: 'nowlab_connector_up{instance="a", connector="plc", kind="opcua"}', values: 0x70}
      - {series: 'nowlab_connector_up{instance="b", connector="plc", kind="opcua"}', values: 0x70}
      - {series: 'nowlab_connector_up{instance="a", connector="bus", kind="mqtt"}', values: 1x70}
      - {series: 'nowlab_last_sample_timestamp_seconds{instance="a", sensor="s"}', values: 0x70}
      - {series: 'nowlab_last_sample_timestamp_seconds{instance="b", sensor="s"}', values: 0x70}
      - {series: 'nowlab_last_sample_timestamp_seconds{instance="a", sensor="ok"}', values: 0+60x70}
      - {series: 'nowlab_recent_estimates{instance="a", sensor="s", status="bad"}', values: 60x70}
      - {series: 'nowlab_recent_estimates{instance="a", sensor="s", status="good"}', values: 40x70}
      - {series: 'nowlab_recent_estimates{instance="b", sensor="s", status="bad"}', values: 60x70}
      - {series: 'nowlab_recent_estimates{instance="b", sensor="s", status="good"}', values: 40x70}
      - {series: 'nowlab_recent_estimates{instance="a", sensor="ok", status="bad"}', values: 9x70}
      - {series: 'nowlab_recent_estimates{instance="a", sensor="ok", status="good"}', values: 91x70}
      - {series: 'nowlab_failed_methods{instance="a", sensor="s"}', values: 1x70}
      - {series: 'nowlab_failed_methods{instance="a", sensor="ok"}', values: 0x70}
      - {series: 'nowlab_lab_rmse{sensor="s", method="auto"}', values: 3x70}
      - {series: 'nowlab_last_lab_rmse{sensor="s", method="auto"}', values: 2x70}
      - {series: 'nowlab_lab_scored_results{sensor="s", method="auto"}', values: 50x70}
      - {series: 'nowlab_lab_rmse{sensor="young", method="auto"}', values: 3x70}
      - {series: 'nowlab_last_lab_rmse{sensor="young", method="auto"}', values: 2x70}
      - {series: 'nowlab_lab_scored_results{sensor="young", method="auto"}', values: 5x70}
    alert_rule_test:
      - eval_time: 65m
        alertname: NowlabConnectorDown
        exp_alerts:
          - exp_labels: {severity: critical, connector: plc, kind: opcua}
            exp_annotations: {summary: The connector plc is not running.}
      - {eval_time: 30m, alertname: NowlabSensorSilent}
      - eval_time: 65m
        alertname: NowlabSensorSilent
        exp_alerts:
          - exp_labels: {severity: warning, sensor: s}
            exp_annotations: {summary: The newest sample of s is over 30 minutes old.}
      - eval_time: 65m
        alertname: NowlabEstimatesBad
        exp_alerts:
          - exp_labels: {severity: warning, sensor: s}
            exp_annotations: {summary: Most of the newest estimates of s are bad.}
      - eval_time: 65m
        alertname: NowlabTrainingFailed
        exp_alerts:
          - exp_labels: {severity: warning, sensor: s}
            exp_annotations: {summary: The last training of s failed.}
      - eval_time: 65m
        alertname: NowlabBehindLastLab
        exp_alerts:
          - exp_labels: {severity: info, sensor: s}
            exp_annotations: {summary: Repeating the last lab value does better than s.}
