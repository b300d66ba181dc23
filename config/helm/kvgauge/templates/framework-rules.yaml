{{- if and .Values.rules.enabled .Values.rules.framework }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "kvgauge.name" . }}-framework
  labels: {{ toJson .Values.monitoringLabels }}
spec:
  groups:
  {{- include "kvgauge.ruleGroups" (dict "root" . "files" (list "framework-alerts")) | nindent 2 }}
{{- end }}
