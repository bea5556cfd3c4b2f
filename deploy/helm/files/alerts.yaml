# Example rules for Prometheus, which scrapes Backstep as the job "backstep". Their thresholds are a start.
groups:
  - name: backstep
    rules:
      - alert: BackstepIsDown
        expr: up{job="backstep"} == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: BackstepCannotStoreSpans
        expr: sum(rate(backstep_ingest_refused_requests_total{reason="store_unavailable"}[5m])) > 0
        for: 6m
        labels: {severity: critical}
        annotations: {summary: ClickHouse takes no writes. Exporters retry for a while and then drop spans.}
      - alert: BackstepRefusesExports
        expr: sum by (reason) (rate(backstep_ingest_refused_requests_total{reason!="store_unavailable"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Exports are refused as {{ $labels.reason }}."}
      - alert: BackstepCommitsAreSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(backstep_ingest_commit_seconds_bucket[5m]))) > 2
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Commits take over 2 s. Look at ClickHouse's disk and CPU.}
      - alert: BackstepGradesAreLate
        expr: sum(backstep_settle_backlog_runs) > 5000 or sum(rate(backstep_settle_failures_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Runs wait for their grades. Add settlers unless their log shows a failure.}
      - alert: BackstepSpendsALot
        expr: sum by (purpose) (increase(backstep_model_cost_usd_total[1h])) > 20
        labels: {severity: warning}
        annotations: {summary: "Model calls for {{ $labels.purpose }} cost over $20 in an hour."}
      - alert: BackstepDiskIsFilling
        expr: backstep_disk_free_bytes / backstep_disk_size_bytes < 0.15
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Under 15% of ClickHouse's disk is free. Add room or set retention.}
      - alert: BackstepSweepsFail
        expr: time() - backstep_sweep_last_success_timestamp_seconds > 7 * 3600
        for: 1h
        labels: {severity: warning}
        annotations: {summary: Deleted or expired data may still be on the disk.}
