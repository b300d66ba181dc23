# Made from the Helm chart by scripts/generate.
# Scrapes every pod, in any namespace, that has a container port named "kvgauge".
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: kvgauge
  labels: {}
spec:
  namespaceSelector:
    any: true
  selector: {}
  podMetricsEndpoints:
    - port: kvgauge
      interval: 5s
      scrapeTimeout: 4s
      relabelings:
        - action: replace
          targetLabel: job  # the rules and the autoscaler select on it
          replacement: kvgauge
