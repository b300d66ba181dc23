"""The source of grafana/dashboards. `scripts/generate` rewrites the JSON."""
