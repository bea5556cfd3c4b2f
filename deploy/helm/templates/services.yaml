{{- $name := include "backstep.name" . }}
{{- $split := not (empty .Values.clickhouse.secretName) }}
{{- $services := dict
  $name (dict "component" (ternary "ui" "server" $split) "ports" (dict "http" 7420 "grpc" 7421))
  (print $name "-otlp") (dict "component" (ternary "collector" "server" $split) "ports" (dict "otlp-http" 4318 "otlp-grpc" 4317)) }}
{{- if $split }}
{{- $_ := set $services (print $name "-coordinator") (dict "component" "coordinator" "ports" (dict "http" 7420)) }}
{{- end }}
{{- range $service, $is := $services }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $service }}
  labels: {{- include "backstep.labels" $ | nindent 4 }}
spec:
  selector:
    {{- include "backstep.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $is.component }}
  ports:
    {{- range $port, $number := $is.ports }}
    - {name: {{ $port }}, port: {{ $number }}, targetPort: {{ $port }}, appProtocol: {{ ternary "kubernetes.io/h2c" "http" (hasSuffix "grpc" $port) }}}
    {{- end }}
{{- end }}
---
# Every pod, for the StatefulSets and for scraping.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-pods
  labels:
    {{- include "backstep.labels" . | nindent 4 }}
    app.kubernetes.io/component: pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "backstep.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 7420, targetPort: http}
