{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "backstep.name" . }}
  labels: {{ include "backstep.labels" . | fromYaml | merge (deepCopy .Values.monitoring.labels) | toJson }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "backstep.selector" . | nindent 6 }}
      app.kubernetes.io/component: pods
  endpoints:
    - {port: http, path: /metrics}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "backstep.name" . }}
  labels: {{ include "backstep.labels" . | fromYaml | merge (deepCopy .Values.monitoring.labels) | toJson }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
