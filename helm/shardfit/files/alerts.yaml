# A Prometheus rule file. docs/monitoring.md says what each alert needs, and what to do about it.
groups:
  - name: shardfit
    rules:
      - alert: ShardfitStalled
        # This looks at a range of time, so that workers that keep restarting count too. It sums the
        # workers, since some are idle while one finishes a task.
        expr: sum by (namespace, app_kubernetes_io_instance) (increase(shardfit_progress_total[5m])) == 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.app_kubernetes_io_instance }} has made no progress for 30 minutes."

      - alert: ShardfitInputBound
        # All workers wait for the slowest one's input.
        expr: max by (namespace, app_kubernetes_io_instance) (rate(shardfit_input_wait_seconds_total[5m])) > 0.3
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "A worker of {{ $labels.namespace }}/{{ $labels.app_kubernetes_io_instance }} waits for input {{ $value | humanizePercentage }} of the time."

      - alert: ShardfitRunFailed
        expr: max by (name) (shardfit_run_failed{job="shardfit"}) == 1
        labels:
          severity: critical
        annotations:
          summary: "The last run of {{ $labels.name }} failed."

      - alert: ShardfitJobFailed
        # This watches Jobs, since a run that is killed for its deadline or for memory pushes nothing. A Job started
        # by hand may have any name, so it is matched by the CronJob that owns it. A failed Job stays listed, so one
        # that had already failed a day ago is left out, unless a new Job of the same name has started since.
        expr: |
          max by (namespace, job_name) (kube_job_failed{condition="true"}) == 1
          and on (namespace, job_name) (
            kube_job_failed{job_name=~"shardfit-.*"}
            or kube_job_owner{owner_kind="CronJob", owner_name=~"shardfit(-.*)?"}
            or kube_job_labels{label_app_kubernetes_io_name="shardfit"}
          )
          unless on (namespace, job_name) (
            max_over_time(kube_job_failed{condition="true"}[30m] offset 1d) == 1
            unless on (namespace, job_name) time() - kube_job_status_start_time < 24 * 3600
          )
        labels:
          severity: critical
        annotations:
          summary: "The Job {{ $labels.namespace }}/{{ $labels.job_name }} failed."

      - alert: ShardfitNoRecentSuccess
        # A job that issues forecasts may train weekly, and ShardfitForecastLate watches its nights.
        expr: |
          time() - max by (name) (shardfit_last_success_timestamp_seconds{job="shardfit"} > 0) > 8 * 24 * 3600
          or (
            time() - max by (name) (shardfit_last_success_timestamp_seconds{job="shardfit"} > 0) > 48 * 3600
            unless on (name) shardfit_forecast_issued_timestamp_seconds{job="shardfit"} > 0
          )
        labels:
          severity: warning
        annotations:
          summary: "No run of {{ $labels.name }} has succeeded for {{ $value | humanizeDuration }}."

      - alert: ShardfitBelowBaseline
        expr: max by (name) (shardfit_below_baseline{job="shardfit"}) == 1
        labels:
          severity: warning
        annotations:
          summary: "The last model of {{ $labels.name }} is worse than its baseline: a simple rule predicts better."

      - alert: ShardfitDrift
        expr: max by (name, column) (shardfit_drift_moved{job="shardfit"}) == 1
        labels:
          severity: warning
        annotations:
          summary: "The newest {{ $labels.column }} of {{ $labels.name }} is unlike what the model trained on."

      - alert: ShardfitForecastRefused
        expr: max by (name) (shardfit_forecast_refused{job="shardfit"}) == 1
        labels:
          severity: critical
        annotations:
          summary: "The last forecast of {{ $labels.name }} was refused or failed, so the one before it still stands."

      - alert: ShardfitForecastLate
        # Issuing again on the same data leaves the time as it is, so this fires for stale data too.
        expr: |
          time() - max by (name) (shardfit_forecast_issued_timestamp_seconds{job="shardfit"})
          > 1.25 * max by (name) (shardfit_forecast_interval_seconds{job="shardfit"})
        labels:
          severity: critical
        annotations:
          summary: "The last new forecast of {{ $labels.name }} was issued {{ $value | humanizeDuration }} ago."

      - alert: ShardfitForecastUnusualData
        expr: max by (name) (shardfit_forecast_warnings{job="shardfit"}) > 0
        labels:
          severity: warning
        annotations:
          summary: "The last forecast of {{ $labels.name }} was made from unusual data."

      - alert: ShardfitLiveErrorHigh
        # This compares MASE or, for a job that has none, MAE. It waits for enough forecasts, since a few say little.
        expr: |
          (
            max by (name) (shardfit_forecast_score{job="shardfit", metric="mase", source="live"})
            / max by (name) (shardfit_forecast_score{job="shardfit", metric="mase", source="test"})
            or
            max by (name) (shardfit_forecast_score{job="shardfit", metric="mae", source="live"})
            / max by (name) (shardfit_forecast_score{job="shardfit", metric="mae", source="test"})
          ) > 1.5
          and max by (name) (shardfit_forecast_score{job="shardfit", metric="examples", source="live"}) >= 7
        labels:
          severity: warning
        annotations:
          summary: "The issued forecasts of {{ $labels.name }} have {{ $value | printf \"%.1f\" }} times the error of its test."
