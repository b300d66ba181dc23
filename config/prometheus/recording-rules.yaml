# Folds kvgauge's series into two levels; docs/alerts.md describes each result.
#
#   pod:    one sidecar's ranks together. Keeps model, role and every label that the scrape added.
#   model:  all replicas of a model in one role. Keeps cluster, namespace, job, model and role, where they exist.
#
# A ratio is recomputed from its two counters or weighted by capacity, and what is unknown stays absent.
# Rates span two minutes, which holds four samples at the slowest supported scrape interval of 30 s.
groups:
  - name: kvgauge-load
    interval: 15s
    rules:
      # SETTING: the load at which a replica should run. Keep it equal to the autoscaler's target.
      - record: setting:kvgauge_target_load:ratio
        expr: vector(0.7)

      - record: pod:kvgauge_saturation:ratio
        expr: max without (target) (kvgauge_pod_saturation_ratio)
      - record: pod:kvgauge_saturated:max
        expr: max without (target, rank) (kvgauge_saturated)
      - record: pod:kvgauge_bottleneck:max
        expr: max without (target, rank) (kvgauge_bottleneck)

      # Replicas that are awake and report a load: one that is loading, down or asleep takes no requests.
      - record: model:kvgauge_replicas:count
        expr: |
          count by (cluster, namespace, job, model, role) (
            pod:kvgauge_saturation:ratio unless min without (target, rank) (kvgauge_engine_sleeping) == 1
          )
      - record: model:kvgauge_replicas_of_work:sum
        expr: sum by (cluster, namespace, job, model, role) (pod:kvgauge_saturation:ratio)
      # Rounded first, or 2.1 / 0.7 would come out a hair above 3 and ask for a fourth replica.
      - record: model:kvgauge_replicas_needed:ceil
        expr: ceil(round(model:kvgauge_replicas_of_work:sum / scalar(setting:kvgauge_target_load:ratio), 0.001))
      - record: model:kvgauge_saturation:ratio
        expr: model:kvgauge_replicas_of_work:sum / model:kvgauge_replicas:count
      - record: model:kvgauge_saturation:max
        expr: max by (cluster, namespace, job, model, role) (pod:kvgauge_saturation:ratio)
      # A difference, because a quotient is large and means nothing while every replica is nearly idle.
      - record: model:kvgauge_saturation:imbalance
        expr: model:kvgauge_saturation:max - model:kvgauge_saturation:ratio
      - record: model:kvgauge_saturated_replicas:sum
        expr: sum by (cluster, namespace, job, model, role) (pod:kvgauge_saturated:max)
      - record: model:kvgauge_bottleneck_replicas:sum
        expr: sum by (cluster, namespace, job, model, role, cause) (pod:kvgauge_bottleneck:max)

      # A stall pages by itself, so it must not page again as an overload.
      - record: model:kvgauge_overloaded_replicas:sum
        expr: |
          sum by (cluster, namespace, job, model, role) (
            pod:kvgauge_saturated:max unless ignoring (cause) pod:kvgauge_bottleneck:max{cause="stall"} == 1
          )
      # 1 while the model as a whole delays or refuses requests: it has an overloaded replica and more work than all its
      # replicas can do, or more than one replica, and more than a fifth of them, are overloaded.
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
      # SETTING: the job pattern, if your scrape job's name does not contain "kvgauge".
      - record: pod:kvgauge_scraped:bool
        expr: up{job=~".*kvgauge.*"}
      # A sidecar names no model while its engine is down, so this rule reads its own past to remember which it was.
      - record: pod:kvgauge_serving:bool
        expr: |
          group without (target, rank) (kvgauge_saturated or kvgauge_engine_sleeping)
          or (
            last_over_time(pod:kvgauge_serving:bool[5m]) * 0
            and ignoring (model, role) (max without (target) (kvgauge_engine_up) == 0)
          )
      # Counts only replicas at work, because several engines publish some series only once they have had requests.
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
      # Pools of unknown size cannot be weighted. If there is one, the tightest pool stands for all: a lower bound.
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
      # Lookups whose hits are unknown would pass for misses.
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

      # The hit rate of the last ten minutes, and that of the six hours before once they hold an hour of traffic.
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

      # Tokens evicted over the tokens that the pools hold.
      - record: model:kvgauge_eviction:ratio
        expr: |
          sum by (cluster, namespace, job, model, role) (kvgauge_eviction_ratio * kvgauge_kv_capacity_tokens)
          / sum by (cluster, namespace, job, model, role) (kvgauge_kv_capacity_tokens > 0 and kvgauge_eviction_ratio)
      # Each rank weighs as much as it could have done: its load, up to its limit. Idle ranks cannot hide a struggling one.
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

  # Engines, and versions of one engine, have different buckets, so these results also keep engine and version.
  # ">= 0" drops the NaN of an idle model.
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
