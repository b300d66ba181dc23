global:
  scrape_interval: 5s
  evaluation_interval: 5s
rule_files:
  - rules/recording-rules.yaml
  - rules/alerts.yaml
scrape_configs:
  - job_name: kvgauge
    static_configs:
      - targets: ["kvgauge:9488"]
        labels: {namespace: demo, pod: demo-0}  # Kubernetes would add these
