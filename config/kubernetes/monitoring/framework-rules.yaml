# Made from config/prometheus/framework-alerts.yaml by `scripts/test --update`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: kvgauge-framework
spec:
  groups:
  - name: kvgauge-framework
    interval: 15s
    rules:
    - alert: KVGaugeFrameworkUtilization
      expr: kvgauge_kv_usage_ratio >= 0.70 < 0.85
      for: 30s
      labels:
        severity: info
      annotations:
        summary: KV usage is between 0.70 and 0.85.
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.pod $labels.instance }}, rank {{ or $labels.rank "all"
          }}.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugeframework
    - alert: KVGaugeFrameworkUtilization
      expr: kvgauge_kv_usage_ratio >= 0.85 <= 0.95
      for: 30s
      labels:
        severity: warning
      annotations:
        summary: KV usage is between 0.85 and 0.95.
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.pod $labels.instance }}, rank {{ or $labels.rank "all"
          }}.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugeframework
    - alert: KVGaugeFrameworkUtilization
      expr: kvgauge_kv_usage_ratio > 0.95
      for: 30s
      labels:
        severity: critical
      annotations:
        summary: KV usage is above 0.95.
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.pod $labels.instance }}, rank {{ or $labels.rank "all"
          }}.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugeframework
    - alert: KVGaugeFrameworkHitRate
      expr: kvgauge_prefix_hit_ratio >= 0.60 <= 0.80
      for: 30s
      labels:
        severity: info
      annotations:
        summary: The prefix hit rate is between 0.60 and 0.80.
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.pod $labels.instance }}, rank {{ or $labels.rank "all"
          }}.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugeframework
    - alert: KVGaugeFrameworkHitRate
      expr: kvgauge_prefix_hit_ratio < 0.60
      for: 30s
      labels:
        severity: warning
      annotations:
        summary: The prefix hit rate is below 0.60.
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.pod $labels.instance }}, rank {{ or $labels.rank "all"
          }}.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugeframework
    - alert: KVGaugeFrameworkEvictionRate
      expr: kvgauge_eviction_ratio >= 0.05 < 0.10
      for: 30s
      labels:
        severity: info
      annotations:
        summary: The eviction rate is between 0.05 and 0.10.
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.pod $labels.instance }}, rank {{ or $labels.rank "all"
          }}.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugeframework
    - alert: KVGaugeFrameworkEvictionRate
      expr: kvgauge_eviction_ratio >= 0.10 <= 0.25
      for: 30s
      labels:
        severity: warning
      annotations:
        summary: The eviction rate is between 0.10 and 0.25.
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.pod $labels.instance }}, rank {{ or $labels.rank "all"
          }}.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugeframework
    - alert: KVGaugeFrameworkEvictionRate
      expr: kvgauge_eviction_ratio > 0.25
      for: 30s
      labels:
        severity: critical
      annotations:
        summary: The eviction rate is above 0.25.
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.pod $labels.instance }}, rank {{ or $labels.rank "all"
          }}.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugeframework
    - alert: KVGaugeFrameworkEfficiency
      expr: kvgauge_cache_efficiency_ratio >= 0.60 < 0.80
      for: 30s
      labels:
        severity: warning
      annotations:
        summary: The cache efficiency score is between 0.60 and 0.80.
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.pod $labels.instance }}, rank {{ or $labels.rank "all"
          }}.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugeframework
    - alert: KVGaugeFrameworkEfficiency
      expr: kvgauge_cache_efficiency_ratio < 0.60
      for: 30s
      labels:
        severity: critical
      annotations:
        summary: The cache efficiency score is below 0.60.
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.pod $labels.instance }}, rank {{ or $labels.rank "all"
          }}.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugeframework
    - alert: KVGaugeFrameworkThroughput
      expr: kvgauge_throughput_ratio < 0.5
      for: 30s
      labels:
        severity: critical
      annotations:
        summary: The throughput ratio is below 0.5.
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.pod $labels.instance }}, rank {{ or $labels.rank "all"
          }}.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugeframework
