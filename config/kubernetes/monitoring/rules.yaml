# Made from config/prometheus/recording-rules.yaml and config/prometheus/alerts.yaml by `scripts/test --update`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: kvgauge
spec:
  groups:
  - name: kvgauge-load
    interval: 15s
    rules:
    - record: setting:kvgauge_target_load:ratio
      expr: vector(0.7)
    - record: pod:kvgauge_saturation:ratio
      expr: max without (target) (kvgauge_pod_saturation_ratio)
    - record: pod:kvgauge_saturated:max
      expr: max without (target, rank) (kvgauge_saturated)
    - record: pod:kvgauge_bottleneck:max
      expr: max without (target, rank) (kvgauge_bottleneck)
    - record: model:kvgauge_replicas:count
      expr: |
        count by (cluster, namespace, job, model, role) (
          pod:kvgauge_saturation:ratio unless min without (target, rank) (kvgauge_engine_sleeping) == 1
        )
    - record: model:kvgauge_replicas_of_work:sum
      expr: sum by (cluster, namespace, job, model, role) (pod:kvgauge_saturation:ratio)
    - record: model:kvgauge_replicas_needed:ceil
      expr: ceil(round(model:kvgauge_replicas_of_work:sum / scalar(setting:kvgauge_target_load:ratio), 0.001))
    - record: model:kvgauge_saturation:ratio
      expr: model:kvgauge_replicas_of_work:sum / model:kvgauge_replicas:count
    - record: model:kvgauge_saturation:max
      expr: max by (cluster, namespace, job, model, role) (pod:kvgauge_saturation:ratio)
    - record: model:kvgauge_saturation:imbalance
      expr: model:kvgauge_saturation:max - model:kvgauge_saturation:ratio
    - record: model:kvgauge_saturated_replicas:sum
      expr: sum by (cluster, namespace, job, model, role) (pod:kvgauge_saturated:max)
    - record: model:kvgauge_bottleneck_replicas:sum
      expr: sum by (cluster, namespace, job, model, role, cause) (pod:kvgauge_bottleneck:max)
    - record: model:kvgauge_overloaded_replicas:sum
      expr: |
        sum by (cluster, namespace, job, model, role) (
          pod:kvgauge_saturated:max unless ignoring (cause) pod:kvgauge_bottleneck:max{cause="stall"} == 1
        )
    - record: model:kvgauge_harmed:bool
      expr: |
        sgn(
          model:kvgauge_overloaded_replicas:sum and model:kvgauge_saturation:ratio >= 1
          or (model:kvgauge_overloaded_replicas:sum > 1) > model:kvgauge_replicas:count / 5
          or model:kvgauge_saturated_replicas:sum * 0
        )
  - name: kvgauge-queue
    interval: 15s
    rules:
    - record: pod:kvgauge_queue_delay_seconds:max
      expr: max without (target, rank) (kvgauge_queue_delay_seconds)
    - record: pod:kvgauge_requests_running:sum
      expr: sum without (target, rank) (kvgauge_requests_running)
    - record: pod:kvgauge_requests_waiting:sum
      expr: sum without (target, rank) (kvgauge_requests_waiting)
    - record: model:kvgauge_queue_delay_seconds:max
      expr: max by (cluster, namespace, job, model, role) (pod:kvgauge_queue_delay_seconds:max)
    - record: model:kvgauge_requests_running:sum
      expr: sum by (cluster, namespace, job, model, role) (pod:kvgauge_requests_running:sum)
    - record: model:kvgauge_requests_waiting:sum
      expr: sum by (cluster, namespace, job, model, role) (pod:kvgauge_requests_waiting:sum)
    - record: model:kvgauge_requests_rejected:rate2m
      expr: sum by (cluster, namespace, job, model, role) (rate(kvgauge_requests_rejected_total[2m]))
  - name: kvgauge-health
    interval: 15s
    rules:
    - record: pod:kvgauge_scraped:bool
      expr: up{job=~".*kvgauge.*"}
    - record: pod:kvgauge_serving:bool
      expr: |
        group without (target, rank) (kvgauge_saturated or kvgauge_engine_sleeping)
        or (
          last_over_time(pod:kvgauge_serving:bool[5m]) * 0
          and ignoring (model, role) (max without (target) (kvgauge_engine_up) == 0)
        )
    - record: model_engine:kvgauge_signal_quality:count
      expr: |
        count by (cluster, namespace, job, model, role, engine, signal, quality) (
          kvgauge_signal_quality
          * on (cluster, namespace, job, instance, target) group_left (engine)
          topk by (cluster, namespace, job, instance, target) (1, kvgauge_engine_info)
          * on (cluster, namespace, job, instance, target) group_left (model, role)
          topk by (cluster, namespace, job, instance, target) (
            1, rate(kvgauge_prompt_tokens_total[2m]) > 0 or kvgauge_requests_running > 0
          )
        )
  - name: kvgauge-headroom
    interval: 15s
    rules:
    - record: pod:kvgauge_headroom_tokens:sum
      expr: sum without (target, rank) (kvgauge_headroom_tokens and kvgauge_kv_capacity_tokens)
    - record: pod:kvgauge_kv_capacity_tokens:sum
      expr: sum without (target, rank) (kvgauge_kv_capacity_tokens and kvgauge_headroom_tokens)
    - record: pod:kvgauge_headroom:ratio
      expr: |
        (
          sum without (target, rank) (kvgauge_headroom_ratio * kvgauge_kv_capacity_tokens)
          / sum without (target, rank) (kvgauge_kv_capacity_tokens > 0 and kvgauge_headroom_ratio)
          unless ignoring (target, rank) (kvgauge_headroom_ratio unless kvgauge_kv_capacity_tokens)
        )
        or min without (target, rank) (kvgauge_headroom_ratio)
    - record: pod:kvgauge_preemptions:rate2m
      expr: sum without (target, rank) (rate(kvgauge_preemptions_total[2m]))
    - record: model:kvgauge_headroom_tokens:sum
      expr: sum by (cluster, namespace, job, model, role) (pod:kvgauge_headroom_tokens:sum)
    - record: model:kvgauge_kv_capacity_tokens:sum
      expr: sum by (cluster, namespace, job, model, role) (pod:kvgauge_kv_capacity_tokens:sum)
    - record: model:kvgauge_headroom:min
      expr: min by (cluster, namespace, job, model, role) (kvgauge_headroom_ratio)
    - record: model:kvgauge_headroom:ratio
      expr: |
        (
          sum by (cluster, namespace, job, model, role) (kvgauge_headroom_ratio * kvgauge_kv_capacity_tokens)
          / sum by (cluster, namespace, job, model, role) (kvgauge_kv_capacity_tokens > 0 and kvgauge_headroom_ratio)
          unless on (cluster, namespace, job, model, role) (kvgauge_headroom_ratio unless kvgauge_kv_capacity_tokens)
        )
        or model:kvgauge_headroom:min
    - record: model:kvgauge_preemptions:rate2m
      expr: sum by (cluster, namespace, job, model, role) (pod:kvgauge_preemptions:rate2m)
  - name: kvgauge-hit-rate
    interval: 15s
    rules:
    - record: pod:kvgauge_prefix_hit_tokens:rate2m
      expr: sum without (target, rank) (rate(kvgauge_prefix_hit_tokens_total[2m]))
    - record: pod:kvgauge_prefix_query_tokens:rate2m
      expr: |
        sum without (target, rank) (rate(kvgauge_prefix_query_tokens_total[2m]))
        and ignoring (tier) pod:kvgauge_prefix_hit_tokens:rate2m
    - record: pod:kvgauge_prefix_hit:ratio_rate2m
      expr: sum without (tier) (pod:kvgauge_prefix_hit_tokens:rate2m) / (pod:kvgauge_prefix_query_tokens:rate2m > 0)
    - record: model:kvgauge_prefix_hit_tokens:rate2m
      expr: sum by (cluster, namespace, job, model, role, tier) (pod:kvgauge_prefix_hit_tokens:rate2m)
    - record: model:kvgauge_prefix_query_tokens:rate2m
      expr: sum by (cluster, namespace, job, model, role) (pod:kvgauge_prefix_query_tokens:rate2m)
    - record: model:kvgauge_prefix_hit_by_tier:ratio_rate2m
      expr: |
        model:kvgauge_prefix_hit_tokens:rate2m
        / ignoring (tier) group_left () (model:kvgauge_prefix_query_tokens:rate2m > 0)
    - record: model:kvgauge_prefix_hit:ratio_rate2m
      expr: sum without (tier) (model:kvgauge_prefix_hit_by_tier:ratio_rate2m)
    - record: model:kvgauge_prefix_hit:ratio_rate10m
      expr: |
        sum without (tier) (sum_over_time(model:kvgauge_prefix_hit_tokens:rate2m[10m]))
        / (sum_over_time(model:kvgauge_prefix_query_tokens:rate2m[10m]) > 0)
    - record: model:kvgauge_prefix_hit:ratio_rate6h
      expr: |
        sum without (tier) (sum_over_time(model:kvgauge_prefix_hit_tokens:rate2m[6h] offset 10m))
        / (sum_over_time(model:kvgauge_prefix_query_tokens:rate2m[6h] offset 10m) > 0)
        and count_over_time(model:kvgauge_prefix_hit:ratio_rate2m[6h:1m] offset 10m) >= 60
  - name: kvgauge-efficiency
    interval: 15s
    rules:
    - record: pod:kvgauge_prompt_tokens:rate2m
      expr: sum without (target, rank) (rate(kvgauge_prompt_tokens_total[2m]))
    - record: pod:kvgauge_generation_tokens:rate2m
      expr: sum without (target, rank) (rate(kvgauge_generation_tokens_total[2m]))
    - record: model:kvgauge_prompt_tokens:rate2m
      expr: sum by (cluster, namespace, job, model, role) (pod:kvgauge_prompt_tokens:rate2m)
    - record: model:kvgauge_generation_tokens:rate2m
      expr: sum by (cluster, namespace, job, model, role) (pod:kvgauge_generation_tokens:rate2m)
    - record: model:kvgauge_eviction:ratio
      expr: |
        sum by (cluster, namespace, job, model, role) (kvgauge_eviction_ratio * kvgauge_kv_capacity_tokens)
        / sum by (cluster, namespace, job, model, role) (kvgauge_kv_capacity_tokens > 0 and kvgauge_eviction_ratio)
    - record: model:kvgauge_throughput:ratio
      expr: |
        sum by (cluster, namespace, job, model, role) (kvgauge_throughput_ratio * clamp_max(kvgauge_saturation_ratio, 1))
        / sum by (cluster, namespace, job, model, role) (
          clamp_max(kvgauge_saturation_ratio > 0, 1) and kvgauge_throughput_ratio
        )
    - record: model:kvgauge_recompute:ratio
      expr: |
        sum by (cluster, namespace, job, model, role) (kvgauge_recompute_ratio * clamp_max(kvgauge_saturation_ratio, 1))
        / sum by (cluster, namespace, job, model, role) (
          clamp_max(kvgauge_saturation_ratio > 0, 1) and kvgauge_recompute_ratio
        )
    - record: model:kvgauge_cache_efficiency:ratio
      expr: model:kvgauge_prefix_hit:ratio_rate2m * (1 - model:kvgauge_eviction:ratio) * model:kvgauge_throughput:ratio
  - name: kvgauge-first-token
    interval: 15s
    rules:
    - record: model_engine:kvgauge_time_to_first_token_seconds_bucket:rate2m
      expr: |
        sum by (cluster, namespace, job, model, role, engine, version, le) (
          rate(kvgauge_time_to_first_token_seconds_bucket[2m])
          * on (cluster, namespace, job, instance, target) group_left (engine, version)
          topk by (cluster, namespace, job, instance, target) (1, kvgauge_engine_info)
        )
    - record: model_engine:kvgauge_time_to_first_token_seconds:p50
      expr: histogram_quantile(0.5, model_engine:kvgauge_time_to_first_token_seconds_bucket:rate2m) >= 0
    - record: model_engine:kvgauge_time_to_first_token_seconds:p95
      expr: histogram_quantile(0.95, model_engine:kvgauge_time_to_first_token_seconds_bucket:rate2m) >= 0
  - name: kvgauge-inter-token
    interval: 15s
    rules:
    - record: model_engine:kvgauge_inter_token_latency_seconds_bucket:rate2m
      expr: |
        sum by (cluster, namespace, job, model, role, engine, version, le) (
          rate(kvgauge_inter_token_latency_seconds_bucket[2m])
          * on (cluster, namespace, job, instance, target) group_left (engine, version)
          topk by (cluster, namespace, job, instance, target) (1, kvgauge_engine_info)
        )
    - record: model_engine:kvgauge_inter_token_latency_seconds:p50
      expr: histogram_quantile(0.5, model_engine:kvgauge_inter_token_latency_seconds_bucket:rate2m) >= 0
    - record: model_engine:kvgauge_inter_token_latency_seconds:p95
      expr: histogram_quantile(0.95, model_engine:kvgauge_inter_token_latency_seconds_bucket:rate2m) >= 0
  - name: kvgauge-alerts-fast
    interval: 5s
    rules:
    - alert: KVGaugeEngineStalled
      expr: max without (target, rank) (kvgauge_engine_stalled == 1 unless kvgauge_engine_sleeping == 1)
      for: 5s
      keep_firing_for: 5m
      labels:
        severity: critical
      annotations:
        summary: An engine has requests but makes no progress.
        description: '{{ or $labels.pod $labels.instance }} ({{ or $labels.model "unnamed model" }}) has stopped producing
          tokens. Its health check may still pass, so requests keep going to it.'
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugeenginestalled
    - alert: KVGaugePodSaturated
      expr: max without (target, rank) (kvgauge_saturated == 1 unless kvgauge_engine_stalled == 1)
      for: 10s
      keep_firing_for: 3m
      labels:
        severity: warning
      annotations:
        summary: A replica cannot keep up.
        description: '{{ or $labels.pod $labels.instance }} ({{ or $labels.model "unnamed model" }}) is delaying or refusing
          requests. Bottleneck: {{ with printf "sum by (cause) (kvgauge_bottleneck{cluster=%q,namespace=%q,job=%q,instance=%q,model=%q})
          > 0" $labels.cluster $labels.namespace $labels.job $labels.instance $labels.model | printf "sort_desc(%s)" | query
          }}{{ . | first | label "cause" }}{{ else }}unknown{{ end }}.'
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugepodsaturated
  - name: kvgauge-alerts-load
    interval: 15s
    rules:
    - alert: KVGaugeModelOverloaded
      expr: avg_over_time(model:kvgauge_harmed:bool[1m]) >= 0.5
      for: 5m
      keep_firing_for: 5m
      labels:
        severity: critical
      annotations:
        summary: A model is still overloaded after the time that scaling up should take.
        description: '{{ or $labels.model "An unnamed model" }} ({{ $labels.role }}) is delaying or refusing requests. Bottleneck:
          {{ with printf "sum_over_time(model:kvgauge_bottleneck_replicas:sum{cluster=%q,namespace=%q,job=%q,model=%q,role=%q}[2m])
          > 0" $labels.cluster $labels.namespace $labels.job $labels.model $labels.role | printf "sort_desc(%s)" | query }}{{
          . | first | label "cause" }}{{ else }}unknown{{ end }}.'
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugemodeloverloaded
    - alert: KVGaugeModelDown
      expr: |
        max by (cluster, namespace, job, model, role) (
          pod:kvgauge_serving:bool == 1
          or pod:kvgauge_serving:bool unless on (cluster, namespace, pod) kube_pod_deletion_timestamp
        ) == 0
      for: 5m
      keep_firing_for: 5m
      labels:
        severity: critical
      annotations:
        summary: Every engine of a model is down.
        description: No replica of {{ or $labels.model "an unnamed model" }} ({{ $labels.role }}) answers, and none has come
          back in the time that a pod needs to start.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugemodeldown
    - alert: KVGaugeModelNearLimit
      expr: |
        avg_over_time(model:kvgauge_saturation:ratio[2m]) >= 0.9
        unless avg_over_time(model:kvgauge_requests_waiting:sum[5m]) < model:kvgauge_replicas:count / 2
      for: 15m
      keep_firing_for: 2m
      labels:
        severity: warning
      annotations:
        summary: A model has been near its limit for 15 minutes.
        description: The replicas of {{ or $labels.model "an unnamed model" }} ({{ $labels.role }}) carry {{ $value | humanizePercentage
          }} of what they can sustain. A burst or the loss of one will delay requests.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugemodelnearlimit
    - alert: KVGaugeModelLoadHigh
      expr: avg_over_time(model:kvgauge_saturation:ratio[2m]) > scalar(setting:kvgauge_target_load:ratio) * 1.2
      for: 10m
      keep_firing_for: 1m
      labels:
        severity: info
      annotations:
        summary: A model runs well above its target load.
        description: The replicas of {{ or $labels.model "an unnamed model" }} ({{ $labels.role }}) carry {{ $value | humanizePercentage
          }} of what they can sustain.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugemodelloadhigh
    - alert: KVGaugeHotReplica
      expr: |
        (avg_over_time(pod:kvgauge_saturation:ratio[2m]) >= 0.9)
        > on (cluster, namespace, job, model, role) group_left ()
        (avg_over_time(model:kvgauge_saturation:ratio[2m]) < 0.9) + 0.25
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: One replica gets far more than its share of the load.
        description: '{{ or $labels.pod $labels.instance }} carries {{ $value | humanizePercentage }} of what it can sustain,
          while other replicas of {{ or $labels.model "its model" }} have room.'
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugehotreplica
  - name: kvgauge-alerts-cache
    interval: 15s
    rules:
    - alert: KVGaugePoolRunningOut
      expr: |
        pod:kvgauge_preemptions:rate2m > 0
        or max without (target, rank, cause) (max_over_time(kvgauge_bottleneck{cause="kv"}[2m])) == 1
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: A KV pool keeps running out.
        description: For ten minutes, {{ or $labels.pod $labels.instance }} ({{ or $labels.model "unnamed model" }}) has again
          and again preempted or queued requests for lack of KV memory.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugepoolrunningout
    - alert: KVGaugeEvictionStorm
      expr: max without (target, rank) (kvgauge_eviction_storm == 1 unless kvgauge_prefix_cache_warming == 1)
      for: 30s
      keep_firing_for: 2m
      labels:
        severity: warning
      annotations:
        summary: Cached prefixes are evicted before they are reused.
        description: On {{ or $labels.pod $labels.instance }} ({{ or $labels.model "unnamed model" }}), evictions are rising
          while the hit rate falls, so each request costs more prefill.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugeevictionstorm
    - alert: KVGaugeHitRateDropped
      expr: |
        model:kvgauge_prefix_hit:ratio_rate10m < 0.7 * (model:kvgauge_prefix_hit:ratio_rate6h >= 0.3)
        and avg_over_time(model:kvgauge_prefix_query_tokens:rate2m[10m]) >= 100
        unless avg by (cluster, namespace, job, model, role) (kvgauge_prefix_cache_warming) > 0.2
        unless model:kvgauge_prefix_hit:ratio_rate10m >= 0.7 * model:kvgauge_prefix_hit:ratio_rate10m offset 1d
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: A model's prefix hit rate fell well below its own past.
        description: The hit rate of {{ or $labels.model "an unnamed model" }} ({{ $labels.role }}) is {{ $value | humanizePercentage
          }}, less than 70% of what it was over the last six hours.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugehitratedropped
  - name: kvgauge-alerts-health
    interval: 15s
    rules:
    - alert: KVGaugeEngineDown
      expr: |
        kvgauge_engine_up == 0 and kvgauge_last_success_timestamp_seconds
        unless on (cluster, namespace, pod) kube_pod_deletion_timestamp
      for: 2m
      keep_firing_for: 1m
      labels:
        severity: warning
      annotations:
        summary: An engine that was serving has stopped answering.
        description: The sidecar on {{ or $labels.pod $labels.instance }} can no longer read {{ $labels.target }}.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugeenginedown
    - alert: KVGaugeEngineFlapping
      expr: resets(kvgauge_engine_up[30m]) >= 3 and kvgauge_engine_up
      labels:
        severity: warning
      annotations:
        summary: An engine keeps going down and coming back.
        description: The engine on {{ or $labels.pod $labels.instance }} went down {{ $value }} times in 30 minutes.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugeengineflapping
    - alert: KVGaugeEngineNeverSeen
      expr: kvgauge_engine_up == 0 unless kvgauge_last_success_timestamp_seconds
      for: 1h
      labels:
        severity: warning
      annotations:
        summary: A sidecar has never read its engine.
        description: The sidecar on {{ or $labels.pod $labels.instance }} has had no usable page from {{ $labels.target }}
          since it started.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugeengineneverseen
    - alert: KVGaugeSidecarSilent
      expr: |
        pod:kvgauge_scraped:bool == 0
        and (max_over_time(pod:kvgauge_scraped:bool[65m]) == 1 or pod:kvgauge_scraped:bool offset 1h == 0)
        unless on (cluster, namespace, pod) kube_pod_deletion_timestamp
      for: 2m
      keep_firing_for: 1m
      labels:
        severity: warning
      annotations:
        summary: Prometheus cannot scrape a sidecar.
        description: Nothing is known about the engine on {{ or $labels.pod $labels.instance }}. Alerts and the autoscaler
          are blind to it.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugesidecarsilent
  - name: kvgauge-alerts-signals
    interval: 1m
    rules:
    - alert: KVGaugeSignalLost
      expr: |
        max without (quality) (max_over_time(model_engine:kvgauge_signal_quality:count{quality="absent"}[5m]))
        and ignoring (quality) last_over_time(model_engine:kvgauge_signal_quality:count{quality!="absent"}[1d])
        unless ignoring (quality) last_over_time(model_engine:kvgauge_signal_quality:count{quality="absent"}[1h] offset 1d)
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: An engine no longer gives a signal that it gave before.
        description: The {{ $labels.signal }} signal is absent on {{ $value }} of the {{ $labels.engine }} replicas of {{
          or $labels.model "an unnamed model" }}. Alerts that rest on it cannot fire.
        runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugesignallost
