# Example alert rules for Prometheus. The thresholds are a start: set them from a week of your own figures.
groups:
  - name: trueup
    rules:
      - alert: TrueupDown
        expr: up{job="trueup"} == 0
        for: 2m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} does not answer" }

      - alert: TrueupRestarting
        expr: changes(trueup_start_time_seconds[30m]) > 2
        labels: { severity: page }
        annotations: { summary: "{{ $labels.instance }} keeps starting again; see its log" }

      - alert: TrueupWritesSlow
        expr: histogram_quantile(0.99, rate(trueup_freshness_seconds_bucket[5m])) > 5
        for: 10m
        labels: { severity: page }
        annotations: { summary: "Writes take {{ $value | humanizeDuration }} to become visible" }

      - alert: TrueupStreamQuiet
        expr: trueup_stream_idle_seconds > 900
        labels: { severity: warn }
        annotations: { summary: "{{ $labels.stream }} has had no rows for {{ $value | humanizeDuration }}" }

      - alert: TrueupSourceDown
        expr: trueup_source_up == 0
        for: 5m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.source }} is not being read; `trueup sources` says why" }

      - alert: TrueupSourceFallingBehind
        expr: trueup_source_lag > 100000 and deriv(trueup_source_lag[10m]) > 0
        for: 10m
        labels: { severity: page }
        annotations: { summary: "{{ $value | humanize }} messages wait in {{ $labels.source }}, and more come" }

      - alert: TrueupRowsRejected
        expr: >
          sum without (outcome) (rate(trueup_rows_total{outcome="rejected"}[10m]))
          / sum without (outcome) (rate(trueup_rows_total{outcome!="shadowed"}[10m])) > 0.01
        for: 5m
        labels: { severity: warn }
        annotations: { summary: "{{ $value | humanizePercentage }} of {{ $labels.stream }} is rejected" }

      - alert: TrueupRowsShadowed
        expr: increase(trueup_rows_total{outcome="shadowed"}[1h]) > 1000
        labels: { severity: warn }
        annotations: { summary: "Late rows of {{ $labels.stream }} come for corrected days, and do not count" }

      - alert: TrueupMatchRateLow
        expr: trueup_match_ratio < 0.95
        for: 15m
        labels: { severity: warn }
        annotations: { summary: "Only {{ $value | humanizePercentage }} of {{ $labels.stream }} finds its session" }

      - alert: TrueupMemoryHigh
        expr: trueup_memory_bytes / trueup_memory_budget_bytes > 0.85
        for: 10m
        labels: { severity: warn }
        annotations: { summary: "Large queries will soon fail; raise --memory" }

      - alert: TrueupCorrectionFailed
        expr: increase(trueup_job_seconds_count{kind!="preview", state="failed"}[1h]) > 0
        labels: { severity: warn }
        annotations: { summary: "A job failed; `trueup jobs` says why" }

      - alert: TrueupFeedFailing
        expr: trueup_feed_up == 0
        for: 5m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.feed }} cannot be delivered" }

      - alert: TrueupDimensionStale
        expr: trueup_dimension_up == 0
        for: 30m
        labels: { severity: warn }
        annotations: { summary: "{{ $labels.dimension }} cannot be refreshed, and keeps its old rows" }

      - alert: TrueupReplicaBehind
        expr: trueup_replica_behind_seconds > 60
        for: 5m
        labels: { severity: warn }
        annotations: { summary: "{{ $labels.instance }} is {{ $value | humanizeDuration }} behind its leader" }
