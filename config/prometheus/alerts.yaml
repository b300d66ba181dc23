# Needs recording-rules.yaml. Search for SETTING to find what depends on your cluster, and replace
# https://example.com/kvgauge with the place where your team reads this project's docs.
#
#   critical  requests are being harmed and nothing automatic will end it: page
#   warning   act soon
#   info      a trend worth knowing
#
# The cause is in the text and not in a label, so a bottleneck that moves neither restarts the wait nor notifies again.
# An alert keeps firing for longer than those it inhibits, so that they do not surface as the incident ends.
groups:
  # These two read the sidecars' own series, because every second of delay counts.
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
          description: >-
            {{ or $labels.pod $labels.instance }} ({{ or $labels.model "unnamed model" }}) has stopped producing tokens.
            Its health check may still pass, so requests keep going to it.
          runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugeenginestalled

      - alert: KVGaugePodSaturated
        expr: max without (target, rank) (kvgauge_saturated == 1 unless kvgauge_engine_stalled == 1)
        for: 10s
        keep_firing_for: 3m
        labels:
          severity: warning
        annotations:
          summary: A replica cannot keep up.
          description: >-
            {{ or $labels.pod $labels.instance }} ({{ or $labels.model "unnamed model" }}) is delaying or refusing
            requests. Bottleneck:
            {{ with printf "sum by (cause) (kvgauge_bottleneck{cluster=%q,namespace=%q,job=%q,instance=%q,model=%q}) > 0"
            $labels.cluster $labels.namespace $labels.job $labels.instance $labels.model | printf "sort_desc(%s)" | query
            }}{{ . | first | label "cause" }}{{ else }}unknown{{ end }}.
          runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugepodsaturated

  - name: kvgauge-alerts-load
    interval: 15s
    rules:
      # Half of the last minute, so that a short lull does not restart the wait.
      - alert: KVGaugeModelOverloaded
        expr: avg_over_time(model:kvgauge_harmed:bool[1m]) >= 0.5
        # SETTING: the time that your autoscaler needs to add a pod, from the rise in load to the model being loaded.
        for: &autoscaler_time 5m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: A model is still overloaded after the time that scaling up should take.
          description: >-
            {{ or $labels.model "An unnamed model" }} ({{ $labels.role }}) is delaying or refusing requests. Bottleneck:
            {{ with printf "sum_over_time(model:kvgauge_bottleneck_replicas:sum{cluster=%q,namespace=%q,job=%q,model=%q,role=%q}[2m]) > 0"
            $labels.cluster $labels.namespace $labels.job $labels.model $labels.role | printf "sort_desc(%s)" | query
            }}{{ . | first | label "cause" }}{{ else }}unknown{{ end }}.
          runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugemodeloverloaded

      - alert: KVGaugeModelDown
        expr: |
          max by (cluster, namespace, job, model, role) (
            pod:kvgauge_serving:bool == 1
            or pod:kvgauge_serving:bool unless on (cluster, namespace, pod) kube_pod_deletion_timestamp
          ) == 0
        for: *autoscaler_time
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: Every engine of a model is down.
          description: >-
            No replica of {{ or $labels.model "an unnamed model" }} ({{ $labels.role }}) answers, and none has come back
            in the time that a pod needs to start.
          runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugemodeldown

      # A full pool with no queue is busy and healthy, so this also asks for half a waiting request per replica.
      # Less than that is only requests caught between their arrival and the engine's next step.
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
          description: >-
            The replicas of {{ or $labels.model "an unnamed model" }} ({{ $labels.role }}) carry
            {{ $value | humanizePercentage }} of what they can sustain. A burst or the loss of one will delay requests.
          runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugemodelnearlimit

      - alert: KVGaugeModelLoadHigh
        expr: avg_over_time(model:kvgauge_saturation:ratio[2m]) > scalar(setting:kvgauge_target_load:ratio) * 1.2
        for: 10m
        keep_firing_for: 1m
        labels:
          severity: info
        annotations:
          summary: A model runs well above its target load.
          description: >-
            The replicas of {{ or $labels.model "an unnamed model" }} ({{ $labels.role }}) carry
            {{ $value | humanizePercentage }} of what they can sustain.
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
          description: >-
            {{ or $labels.pod $labels.instance }} carries {{ $value | humanizePercentage }} of what it can sustain, while
            other replicas of {{ or $labels.model "its model" }} have room.
          runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugehotreplica

  - name: kvgauge-alerts-cache
    interval: 15s
    rules:
      # Some engines preempt when the pool runs out, and others only queue.
      - alert: KVGaugePoolRunningOut
        expr: |
          pod:kvgauge_preemptions:rate2m > 0
          or max without (target, rank, cause) (max_over_time(kvgauge_bottleneck{cause="kv"}[2m])) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A KV pool keeps running out.
          description: >-
            For ten minutes, {{ or $labels.pod $labels.instance }} ({{ or $labels.model "unnamed model" }}) has again and
            again preempted or queued requests for lack of KV memory.
          runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugepoolrunningout

      - alert: KVGaugeEvictionStorm
        expr: max without (target, rank) (kvgauge_eviction_storm == 1 unless kvgauge_prefix_cache_warming == 1)
        for: 30s
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: Cached prefixes are evicted before they are reused.
          description: >-
            On {{ or $labels.pod $labels.instance }} ({{ or $labels.model "unnamed model" }}), evictions are rising while
            the hit rate falls, so each request costs more prefill.
          runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugeevictionstorm

      # Silent for a workload that never had hits, a trickle of traffic, cold caches, and a dip that comes every day.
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
          description: >-
            The hit rate of {{ or $labels.model "an unnamed model" }} ({{ $labels.role }}) is
            {{ $value | humanizePercentage }}, less than 70% of what it was over the last six hours.
          runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugehitratedropped

  # kube_pod_deletion_timestamp, from kube-state-metrics, marks a pod that is shutting down. The rules work without it.
  - name: kvgauge-alerts-health
    interval: 15s
    rules:
      - alert: KVGaugeEngineDown
        expr: |
          kvgauge_engine_up == 0 and kvgauge_last_success_timestamp_seconds
          unless on (cluster, namespace, pod) kube_pod_deletion_timestamp
        # SETTING: without kube-state-metrics, make this longer than your pods take to shut down.
        for: &shutdown_time 2m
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
        # SETTING: longer than your largest model takes to download and load.
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: A sidecar has never read its engine.
          description: >-
            The sidecar on {{ or $labels.pod $labels.instance }} has had no usable page from {{ $labels.target }} since
            it started.
          runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugeengineneverseen

      # A sidecar that has never answered gets an hour, since its pod may be waiting on an init container.
      - alert: KVGaugeSidecarSilent
        expr: |
          pod:kvgauge_scraped:bool == 0
          and (max_over_time(pod:kvgauge_scraped:bool[65m]) == 1 or pod:kvgauge_scraped:bool offset 1h == 0)
          unless on (cluster, namespace, pod) kube_pod_deletion_timestamp
        for: *shutdown_time
        keep_firing_for: 1m
        labels:
          severity: warning
        annotations:
          summary: Prometheus cannot scrape a sidecar.
          description: >-
            Nothing is known about the engine on {{ or $labels.pod $labels.instance }}. Alerts and the autoscaler are
            blind to it.
          runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugesidecarsilent

  # An upgrade replaces the pods, so the comparison is with the model's past. After a day, absence is the new normal.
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
          description: >-
            The {{ $labels.signal }} signal is absent on {{ $value }} of the {{ $labels.engine }} replicas of
            {{ or $labels.model "an unnamed model" }}. Alerts that rest on it cannot fire.
          runbook_url: https://example.com/kvgauge/docs/runbooks.md#kvgaugesignallost
