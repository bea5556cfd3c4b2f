{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "backstep.name" . }}
  labels: {{- include "backstep.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "backstep.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "backstep.selector" . | nindent 14 }}
        {{- range .Values.networkPolicy.from | default (list (dict "namespaceSelector" dict)) }}
        - {{ toJson . }}
        {{- end }}
      ports: [{port: http}, {port: grpc}, {port: otlp-http}, {port: otlp-grpc}]
{{- end }}
