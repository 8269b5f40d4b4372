# promtool test rules helm/shardfit/tests/alerts_test.yaml
rule_files: [../files/alerts.yaml]
tests:
  - name: a stuck run alerts; a healthy one, a finished one and a slow start do not
    interval: 1m
    input_series:
      - series: shardfit_progress_total{namespace="ml", app_kubernetes_io_instance="stuck", pod="a"}
        values: 0+100x10 1000x50
      - series: shardfit_progress_total{namespace="ml", app_kubernetes_io_instance="healthy", pod="a"}
        values: 0+100x60
      - series: shardfit_progress_total{namespace="ml", app_kubernetes_io_instance="finished", pod="a"}
        values: 0+100x10 1000x5 stale
      - series: shardfit_progress_total{namespace="ml", app_kubernetes_io_instance="preparing", pod="a"}
        values: 0x25 100+100x35
    alert_rule_test:
      - {eval_time: 35m, alertname: ShardfitStalled, exp_alerts: []}
      - eval_time: 50m
        alertname: ShardfitStalled
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, app_kubernetes_io_instance: stuck}
            exp_annotations: {summary: ml/stuck has made no progress for 30 minutes.}

  - name: a run that trains on no examples is healthy, and so is one whose worker idles while another works
    interval: 1m
    input_series:
      - series: shardfit_examples_total{namespace="ml", app_kubernetes_io_instance="trees", pod="a"}
        values: 0x90
      - series: shardfit_progress_total{namespace="ml", app_kubernetes_io_instance="trees", pod="a"}
        values: 0+1x90
      - series: shardfit_progress_total{namespace="ml", app_kubernetes_io_instance="uneven", pod="a"}
        values: 0+10x5 50x85
      - series: shardfit_progress_total{namespace="ml", app_kubernetes_io_instance="uneven", pod="b"}
        values: 0+10x50 500x40
    alert_rule_test:
      - {eval_time: 50m, alertname: ShardfitStalled, exp_alerts: []}
      - eval_time: 90m
        alertname: ShardfitStalled
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, app_kubernetes_io_instance: uneven}
            exp_annotations: {summary: ml/uneven has made no progress for 30 minutes.}

  - name: workers that restart without end are stalled
    interval: 1m
    input_series:
      - series: shardfit_progress_total{namespace="ml", app_kubernetes_io_instance="looping", pod="a"}
        values: 0x15 stale
      - series: shardfit_progress_total{namespace="ml", app_kubernetes_io_instance="looping", pod="b"}
        values: _x18 0x20
    alert_rule_test:
      - eval_time: 35m
        alertname: ShardfitStalled
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, app_kubernetes_io_instance: looping}
            exp_annotations: {summary: ml/looping has made no progress for 30 minutes.}

  - name: one worker that waits for input is enough
    interval: 1m
    input_series:
      - series: shardfit_input_wait_seconds_total{namespace="ml", app_kubernetes_io_instance="slow", pod="a"}
        values: 0+30x30
      - series: shardfit_input_wait_seconds_total{namespace="ml", app_kubernetes_io_instance="slow", pod="b"}
        values: 0+1x30
      - series: shardfit_input_wait_seconds_total{namespace="ml", app_kubernetes_io_instance="quick", pod="a"}
        values: 0+12x30
      - series: shardfit_input_wait_seconds_total{namespace="ml", app_kubernetes_io_instance="quick", pod="b"}
        values: 0+12x30
    alert_rule_test:
      - {eval_time: 10m, alertname: ShardfitInputBound, exp_alerts: []}
      - eval_time: 25m
        alertname: ShardfitInputBound
        exp_alerts:
          - exp_labels: {severity: info, namespace: ml, app_kubernetes_io_instance: slow}
            exp_annotations: {summary: A worker of ml/slow waits for input 50% of the time.}

  - name: a failure alerts until the next success
    interval: 1m
    input_series:
      - {series: 'shardfit_run_failed{job="shardfit", name="rivers"}', values: 0x4 1x4 0x4}
    alert_rule_test:
      - {eval_time: 3m, alertname: ShardfitRunFailed, exp_alerts: []}
      - eval_time: 7m
        alertname: ShardfitRunFailed
        exp_alerts:
          - exp_labels: {severity: critical, name: rivers}
            exp_annotations: {summary: The last run of rivers failed.}
      - {eval_time: 12m, alertname: ShardfitRunFailed, exp_alerts: []}

  - name: a failed Job of ours alerts for a day
    interval: 5m
    input_series:
      - {series: 'kube_job_failed{namespace="ml", job_name="shardfit-a-1", condition="true"}', values: 1x320}
      - {series: 'kube_job_failed{namespace="ml", job_name="shardfit-b-1", condition="false"}', values: 1x320}
      - {series: 'kube_job_failed{namespace="ml", job_name="backup", condition="true"}', values: 1x320}
      - {series: 'kube_job_status_start_time{namespace="ml", job_name="shardfit-a-1"}', values: 0x320}
      - {series: 'kube_job_status_start_time{namespace="ml", job_name="shardfit-b-1"}', values: 0x320}
      - {series: 'kube_job_status_start_time{namespace="ml", job_name="backup"}', values: 0x320}
    alert_rule_test:
      - eval_time: 21h
        alertname: ShardfitJobFailed
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ml, job_name: shardfit-a-1}
            exp_annotations: {summary: The Job ml/shardfit-a-1 failed.}
      - {eval_time: 25h, alertname: ShardfitJobFailed, exp_alerts: []}

  - name: so does one started by hand from our CronJob, but not from another
    interval: 1m
    input_series:
      - {series: 'kube_job_failed{namespace="ml", job_name="rivers-now", condition="true"}', values: 1x9}
      - {series: 'kube_job_failed{namespace="ml", job_name="backup-now", condition="true"}', values: 1x9}
      - {series: 'kube_job_owner{namespace="ml", job_name="rivers-now", owner_kind="CronJob", owner_name="shardfit-rivers"}', values: 1x9}
      - {series: 'kube_job_owner{namespace="ml", job_name="backup-now", owner_kind="CronJob", owner_name="backup"}', values: 1x9}
    alert_rule_test:
      - eval_time: 5m
        alertname: ShardfitJobFailed
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ml, job_name: rivers-now}
            exp_annotations: {summary: The Job ml/rivers-now failed.}

  - name: the day counts from the failure, also for a Job that takes the name of an old failed one
    interval: 5m
    input_series: # Both fail after 30 hours.
      - {series: 'kube_job_failed{namespace="ml", job_name="shardfit-long", condition="true"}', values: _x360 1x320}
      - {series: 'kube_job_status_start_time{namespace="ml", job_name="shardfit-long"}', values: 0x680}
      - {series: 'kube_job_failed{namespace="ml", job_name="shardfit-now", condition="true"}', values: 1x347 stale _x11 1x320}
      - {series: 'kube_job_status_start_time{namespace="ml", job_name="shardfit-now"}', values: 0x347 104400x332}
    alert_rule_test:
      - {eval_time: 28h, alertname: ShardfitJobFailed, exp_alerts: []}
      - eval_time: 31h
        alertname: ShardfitJobFailed
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ml, job_name: shardfit-long}
            exp_annotations: {summary: The Job ml/shardfit-long failed.}
          - exp_labels: {severity: critical, namespace: ml, job_name: shardfit-now}
            exp_annotations: {summary: The Job ml/shardfit-now failed.}
      - {eval_time: 55h, alertname: ShardfitJobFailed, exp_alerts: []}

  - name: a model that loses to its baseline alerts until one beats it
    interval: 1m
    input_series:
      - {series: 'shardfit_below_baseline{job="shardfit", name="rivers"}', values: 1x4 0x4}
    alert_rule_test:
      - eval_time: 3m
        alertname: ShardfitBelowBaseline
        exp_alerts:
          - exp_labels: {severity: warning, name: rivers}
            exp_annotations: {summary: "The last model of rivers is worse than its baseline: a simple rule predicts better."}
      - {eval_time: 7m, alertname: ShardfitBelowBaseline, exp_alerts: []}

  - name: two days without a success alert; a running pod's unset gauge does not
    interval: 5m
    input_series:
      - {series: 'shardfit_last_success_timestamp_seconds{job="shardfit", name="old"}', values: 60x620}
      - {series: 'shardfit_last_success_timestamp_seconds{job="shardfit", name="new"}', values: 60x300 90000x320}
      - {series: 'shardfit_last_success_timestamp_seconds{job="pods", pod="a"}', values: 0x620}
    alert_rule_test:
      - {eval_time: 47h, alertname: ShardfitNoRecentSuccess, exp_alerts: []}
      - eval_time: 49h
        alertname: ShardfitNoRecentSuccess
        exp_alerts:
          - exp_labels: {severity: warning, name: old}
            exp_annotations: {summary: No run of old has succeeded for 2d 0h 59m 0s.}

  - name: a job that issues forecasts may go a week without training
    interval: 5m
    input_series:
      - {series: 'shardfit_last_success_timestamp_seconds{job="shardfit", name="weekly"}', values: 60x2400}
      - {series: 'shardfit_forecast_issued_timestamp_seconds{job="shardfit", name="weekly"}', values: 300+300x2400}
    alert_rule_test:
      - {eval_time: 180h, alertname: ShardfitNoRecentSuccess, exp_alerts: []}
      - eval_time: 193h
        alertname: ShardfitNoRecentSuccess
        exp_alerts:
          - exp_labels: {severity: warning, name: weekly}
            exp_annotations: {summary: No run of weekly has succeeded for 8d 0h 59m 0s.}

  - name: only the column that drifted alerts
    interval: 1m
    input_series:
      - {series: 'shardfit_drift_moved{job="shardfit", name="rivers", column="rain"}', values: 0x4 1x4}
      - {series: 'shardfit_drift_moved{job="shardfit", name="rivers", column="flow"}', values: 0x9}
    alert_rule_test:
      - {eval_time: 3m, alertname: ShardfitDrift, exp_alerts: []}
      - eval_time: 7m
        alertname: ShardfitDrift
        exp_alerts:
          - exp_labels: {severity: warning, name: rivers, column: rain}
            exp_annotations: {summary: The newest rain of rivers is unlike what the model trained on.}

  - name: a refused forecast alerts until the next is issued, and hides no failed training
    interval: 1m
    input_series:
      - {series: 'shardfit_forecast_refused{job="shardfit", name="shops", command="predict"}', values: 1x4 0x4}
      - {series: 'shardfit_forecast_warnings{job="shardfit", name="shops", command="predict"}', values: 0x4 2x4}
      - {series: 'shardfit_run_failed{job="shardfit", name="shops"}', values: 1x9}
    alert_rule_test:
      - eval_time: 3m
        alertname: ShardfitForecastRefused
        exp_alerts:
          - exp_labels: {severity: critical, name: shops}
            exp_annotations: {summary: "The last forecast of shops was refused or failed, so the one before it still stands."}
      - {eval_time: 7m, alertname: ShardfitForecastRefused, exp_alerts: []}
      - eval_time: 7m
        alertname: ShardfitRunFailed
        exp_alerts:
          - exp_labels: {severity: critical, name: shops}
            exp_annotations: {summary: The last run of shops failed.}
      - {eval_time: 3m, alertname: ShardfitForecastUnusualData, exp_alerts: []}
      - eval_time: 7m
        alertname: ShardfitForecastUnusualData
        exp_alerts:
          - exp_labels: {severity: warning, name: shops}
            exp_annotations: {summary: The last forecast of shops was made from unusual data.}

  - name: a forecast is late by its own interval
    interval: 5m
    input_series:
      - {series: 'shardfit_forecast_issued_timestamp_seconds{job="shardfit", name="daily"}', values: 0x400}
      - {series: 'shardfit_forecast_interval_seconds{job="shardfit", name="daily"}', values: 86400x400}
      - {series: 'shardfit_forecast_issued_timestamp_seconds{job="shardfit", name="weekly"}', values: 0x400}
      - {series: 'shardfit_forecast_interval_seconds{job="shardfit", name="weekly"}', values: 604800x400}
    alert_rule_test:
      - {eval_time: 29h, alertname: ShardfitForecastLate, exp_alerts: []}
      - eval_time: 31h
        alertname: ShardfitForecastLate
        exp_alerts:
          - exp_labels: {severity: critical, name: daily}
            exp_annotations: {summary: The last new forecast of daily was issued 1d 7h 0m 0s ago.}

  - name: live error alerts by MASE, or else by MAE, once enough has been scored
    interval: 1m
    input_series:
      - {series: 'shardfit_forecast_score{job="shardfit", name="bad", metric="mase", source="live"}', values: 2x9}
      - {series: 'shardfit_forecast_score{job="shardfit", name="bad", metric="mase", source="test"}', values: 1x9}
      - {series: 'shardfit_forecast_score{job="shardfit", name="good", metric="mase", source="live"}', values: 1.2x9}
      - {series: 'shardfit_forecast_score{job="shardfit", name="good", metric="mase", source="test"}', values: 1x9}
      - {series: 'shardfit_forecast_score{job="shardfit", name="good", metric="mae", source="live"}', values: 90x9}
      - {series: 'shardfit_forecast_score{job="shardfit", name="good", metric="mae", source="test"}', values: 10x9}
      - {series: 'shardfit_forecast_score{job="shardfit", name="unscaled", metric="mae", source="live"}', values: 30x9}
      - {series: 'shardfit_forecast_score{job="shardfit", name="unscaled", metric="mae", source="test"}', values: 10x9}
      - {series: 'shardfit_forecast_score{job="shardfit", name="young", metric="mase", source="live"}', values: 5x9}
      - {series: 'shardfit_forecast_score{job="shardfit", name="young", metric="mase", source="test"}', values: 1x9}
      - {series: 'shardfit_forecast_score{job="shardfit", name="bad", metric="examples", source="live"}', values: 100x9}
      - {series: 'shardfit_forecast_score{job="shardfit", name="good", metric="examples", source="live"}', values: 100x9}
      - {series: 'shardfit_forecast_score{job="shardfit", name="unscaled", metric="examples", source="live"}', values: 100x9}
      - {series: 'shardfit_forecast_score{job="shardfit", name="young", metric="examples", source="live"}', values: 2x9}
    alert_rule_test:
      - eval_time: 5m
        alertname: ShardfitLiveErrorHigh
        exp_alerts:
          - exp_labels: {severity: warning, name: bad}
            exp_annotations: {summary: The issued forecasts of bad have 2.0 times the error of its test.}
          - exp_labels: {severity: warning, name: unscaled}
            exp_annotations: {summary: The issued forecasts of unscaled have 3.0 times the error of its test.}
