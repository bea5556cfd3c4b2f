{{- $name := include "backstep.name" . }}
{{- $otlpPaths := dict
  "http" (list "/v1" "/api/public/otel")
  "grpc" (list "/opentelemetry.proto.collector.trace.v1.TraceService" "/opentelemetry.proto.collector.logs.v1.LogsService" "/opentelemetry.proto.collector.metrics.v1.MetricsService") }}
{{- range $protocol, $paths := $otlpPaths }}
{{- $ingress := get $.Values.ingress $protocol }}
{{- if $ingress.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $name }}-{{ $protocol }}
  labels: {{- include "backstep.labels" $ | nindent 4 }}
  annotations: {{ toJson $ingress.annotations }}
spec:
  {{- with $.Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecretName }}
  tls:
    - {hosts: [{{ quote $ingress.host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $ingress.host }}
      http:
        paths:
          {{- range $paths }}
          - path: {{ . }}
            {{- /* Some controllers refuse a dot in a Prefix. */}}
            pathType: {{ ternary "ImplementationSpecific" "Prefix" (contains "." .) }}
            backend:
              service: {name: {{ $name }}-otlp, port: {name: otlp-{{ $protocol }}}}
          {{- end }}
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ $name }}, port: {name: {{ $protocol }}}}
{{- end }}
{{- end }}
