apiVersion: 1
providers:
  - name: kvgauge
    type: file
    folder: kvgauge
    options:
      path: /var/lib/grafana/dashboards
