# Once per cluster: scraping, rules and dashboards, for the Prometheus Operator and Grafana's dashboard sidecar.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: monitoring
labels:
  - pairs:
      release: kube-prometheus-stack  # that chart reads only objects labelled with the name of its Helm release
resources:
  - podmonitor.yaml
  - rules.yaml
  - dashboards.yaml
  # - framework-rules.yaml  # opt-in: alerts on fixed thresholds
