# Made from config/kubernetes/autoscaling/unified.yaml by `scripts/test --update`.
# Scales the Deployment "vllm-decode" in the namespace "inference". Replace both names everywhere, the queries included.
# docs/autoscaling.md explains each setting.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: vllm-decode
  namespace: inference
spec:
  scaleTargetRef:
    name: vllm-decode
  minReplicaCount: 1  # at 0 no sidecar is left to report
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 0
          policies:  # the larger of the two, once per pod start
            - {type: Percent, value: 100, periodSeconds: 120}
            - {type: Pods, value: 2, periodSeconds: 120}
        scaleDown:
          stabilizationWindowSeconds: 300
          policies:
            - {type: Percent, value: 50, periodSeconds: 300}
  triggers:  # the one that asks for more replicas wins
    # Replicas' worth of work, at 0.7 a pod. A pod that reported once and has now been silent
    # for a minute fills a replica's place and counts as 0.7. A pod that is still loading counts as 0.
    - name: load
      type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        threshold: "0.7"
        ignoreNullValues: "false"
        query: |
          sum(
            max by (pod) (
              avg_over_time(kvgauge_pod_saturation_ratio{namespace="inference", pod=~"vllm-decode-[^-]+-[^-]+", role="decode"}[30s])
              and kvgauge_pod_saturation_ratio{namespace="inference"}
            )
            or 0.7 * group by (pod) (
              last_over_time(kvgauge_pod_saturation_ratio{namespace="inference", pod=~"vllm-decode-[^-]+-[^-]+", role="decode"}[1h])
              and on (pod) up{job="kvgauge", namespace="inference"}
              unless on (pod) last_over_time(kvgauge_pod_saturation_ratio{namespace="inference"}[1m])
            )
          )
    # 1 while any pod's load is unknown, else 0. A Value that equals its threshold asks for the present replicas.
    - name: hold
      type: prometheus
      metricType: Value
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        threshold: "1"
        ignoreNullValues: "false"
        query: |
          group(
            up{job="kvgauge", namespace="inference", pod=~"vllm-decode-[^-]+-[^-]+"}
              unless on (pod) kvgauge_pod_saturation_ratio{namespace="inference", role="decode"}
            or kube_deployment_status_replicas_ready{namespace="inference", deployment="vllm-decode"}
              > scalar(count(group by (pod) (up{job="kvgauge", namespace="inference", pod=~"vllm-decode-[^-]+-[^-]+"})))
            or absent(up{job="kvgauge", namespace="inference", pod=~"vllm-decode-[^-]+-[^-]+"})
          )
          or vector(0)
