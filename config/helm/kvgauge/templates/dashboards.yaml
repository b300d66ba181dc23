{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "kvgauge.name" $ }}-dashboard-{{ base $path | trimSuffix ".json" }}
  labels: {{ toJson $.Values.dashboards.labels }}
data:
  {{- /* Grafana's sidecar puts every ConfigMap's files in one folder, so the file's name must be kvgauge's alone. */}}
  kvgauge-{{ base $path }}: |
    {{ $.Files.Get $path | mustFromJson | toRawJson }}
{{- end }}
{{- end }}
