# The demo with Prometheus and Grafana, for a laptop. Dashboards are at http://localhost:3000.
name: kvgauge
services:
  kvgauge:
    build: ../..
    command: [demo, --loop, --speed=1, "--listen=0.0.0.0:9488"]
    read_only: true
    ports: ["127.0.0.1:9488:9488"]
  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus:/etc/prometheus/rules:ro
    ports: ["127.0.0.1:9090:9090"]
  grafana:
    image: docker.io/grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/fleet.json
    volumes:
      - ../../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../../grafana/dashboards:/var/lib/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
