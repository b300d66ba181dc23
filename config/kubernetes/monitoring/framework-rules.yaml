# Made from the Helm chart by scripts/generate.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: kvgauge-framework
  labels: {}
spec:
  groups:
  - interval: 15s
    name: kvgauge-framework
    rules:
    - alert: KVGaugeFrameworkUtilization
      annotations:
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.host $labels.pod
          $labels.instance }}, rank {{ or $labels.rank "all" }}.
        runbook_url: '{{ range query `setting:kvgauge_links:info{runbooks!=""}` }}{{
          .Labels.runbooks }}#kvgaugeframework{{ end }}'
        summary: KV usage is between 0.70 and 0.85.
      expr: kvgauge_kv_usage_ratio >= 0.70 < 0.85
      for: 30s
      labels:
        severity: info
    - alert: KVGaugeFrameworkUtilization
      annotations:
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.host $labels.pod
          $labels.instance }}, rank {{ or $labels.rank "all" }}.
        runbook_url: '{{ range query `setting:kvgauge_links:info{runbooks!=""}` }}{{
          .Labels.runbooks }}#kvgaugeframework{{ end }}'
        summary: KV usage is between 0.85 and 0.95.
      expr: kvgauge_kv_usage_ratio >= 0.85 <= 0.95
      for: 30s
      labels:
        severity: warning
    - alert: KVGaugeFrameworkUtilization
      annotations:
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.host $labels.pod
          $labels.instance }}, rank {{ or $labels.rank "all" }}.
        runbook_url: '{{ range query `setting:kvgauge_links:info{runbooks!=""}` }}{{
          .Labels.runbooks }}#kvgaugeframework{{ end }}'
        summary: KV usage is above 0.95.
      expr: kvgauge_kv_usage_ratio > 0.95
      for: 30s
      labels:
        severity: critical
    - alert: KVGaugeFrameworkHitRate
      annotations:
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.host $labels.pod
          $labels.instance }}, rank {{ or $labels.rank "all" }}.
        runbook_url: '{{ range query `setting:kvgauge_links:info{runbooks!=""}` }}{{
          .Labels.runbooks }}#kvgaugeframework{{ end }}'
        summary: The prefix hit rate is between 0.60 and 0.80.
      expr: kvgauge_prefix_hit_ratio >= 0.60 <= 0.80
      for: 30s
      labels:
        severity: info
    - alert: KVGaugeFrameworkHitRate
      annotations:
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.host $labels.pod
          $labels.instance }}, rank {{ or $labels.rank "all" }}.
        runbook_url: '{{ range query `setting:kvgauge_links:info{runbooks!=""}` }}{{
          .Labels.runbooks }}#kvgaugeframework{{ end }}'
        summary: The prefix hit rate is below 0.60.
      expr: kvgauge_prefix_hit_ratio < 0.60
      for: 30s
      labels:
        severity: warning
    - alert: KVGaugeFrameworkEvictionRate
      annotations:
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.host $labels.pod
          $labels.instance }}, rank {{ or $labels.rank "all" }}.
        runbook_url: '{{ range query `setting:kvgauge_links:info{runbooks!=""}` }}{{
          .Labels.runbooks }}#kvgaugeframework{{ end }}'
        summary: The eviction rate is between 0.05 and 0.10.
      expr: kvgauge_eviction_ratio >= 0.05 < 0.10
      for: 30s
      labels:
        severity: info
    - alert: KVGaugeFrameworkEvictionRate
      annotations:
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.host $labels.pod
          $labels.instance }}, rank {{ or $labels.rank "all" }}.
        runbook_url: '{{ range query `setting:kvgauge_links:info{runbooks!=""}` }}{{
          .Labels.runbooks }}#kvgaugeframework{{ end }}'
        summary: The eviction rate is between 0.10 and 0.25.
      expr: kvgauge_eviction_ratio >= 0.10 <= 0.25
      for: 30s
      labels:
        severity: warning
    - alert: KVGaugeFrameworkEvictionRate
      annotations:
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.host $labels.pod
          $labels.instance }}, rank {{ or $labels.rank "all" }}.
        runbook_url: '{{ range query `setting:kvgauge_links:info{runbooks!=""}` }}{{
          .Labels.runbooks }}#kvgaugeframework{{ end }}'
        summary: The eviction rate is above 0.25.
      expr: kvgauge_eviction_ratio > 0.25
      for: 30s
      labels:
        severity: critical
    - alert: KVGaugeFrameworkEfficiency
      annotations:
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.host $labels.pod
          $labels.instance }}, rank {{ or $labels.rank "all" }}.
        runbook_url: '{{ range query `setting:kvgauge_links:info{runbooks!=""}` }}{{
          .Labels.runbooks }}#kvgaugeframework{{ end }}'
        summary: The cache efficiency score is between 0.60 and 0.80.
      expr: kvgauge_cache_efficiency_ratio >= 0.60 < 0.80
      for: 30s
      labels:
        severity: warning
    - alert: KVGaugeFrameworkEfficiency
      annotations:
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.host $labels.pod
          $labels.instance }}, rank {{ or $labels.rank "all" }}.
        runbook_url: '{{ range query `setting:kvgauge_links:info{runbooks!=""}` }}{{
          .Labels.runbooks }}#kvgaugeframework{{ end }}'
        summary: The cache efficiency score is below 0.60.
      expr: kvgauge_cache_efficiency_ratio < 0.60
      for: 30s
      labels:
        severity: critical
    - alert: KVGaugeFrameworkThroughput
      annotations:
        description: It is {{ printf "%.2f" $value }} on {{ or $labels.host $labels.pod
          $labels.instance }}, rank {{ or $labels.rank "all" }}.
        runbook_url: '{{ range query `setting:kvgauge_links:info{runbooks!=""}` }}{{
          .Labels.runbooks }}#kvgaugeframework{{ end }}'
        summary: The throughput ratio is below 0.5.
      expr: kvgauge_throughput_ratio < 0.5
      for: 30s
      labels:
        severity: critical
