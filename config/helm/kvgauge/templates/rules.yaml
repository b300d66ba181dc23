{{- if .Values.rules.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "kvgauge.name" . }}
  labels: {{ toJson .Values.monitoringLabels }}
spec:
  groups:
  {{- include "kvgauge.ruleGroups" (dict "root" . "files" (list "recording-rules" "alerts")) | nindent 2 }}
{{- end }}
