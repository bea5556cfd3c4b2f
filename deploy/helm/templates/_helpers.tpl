{{/* It leaves room for the longest suffix, and for the hash that a StatefulSet adds. */}}
{{- define "backstep.name" -}}
{{- ternary .Release.Name (printf "%s-backstep" .Release.Name) (contains "backstep" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{- define "backstep.selector" -}}
app.kubernetes.io/name: backstep
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "backstep.labels" -}}
{{ include "backstep.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "backstep.adminKeySecret" -}}
{{ .Values.adminKey.secretName | default (printf "%s-admin-key" (include "backstep.name" .)) }}
{{- end }}

{{/* The components of this release, as YAML. One that must not run twice is a StatefulSet. */}}
{{- define "backstep.components" -}}
{{- if .Values.clickhouse.secretName -}}
collector:
  kind: Deployment
  command: [collector, "--shard=none"]
  ports: {http: 7420, otlp-http: 4318, otlp-grpc: 4317}
  values: {{ toJson .Values.collectors }}
settler:
  kind: StatefulSet
  command: [collector, "--shard=$(POD_INDEX)/{{ .Values.settlers.replicas }}"]
  ports: {http: 7420}
  values: {{ toJson .Values.settlers }}
coordinator:
  kind: StatefulSet
  command: [ui]
  ports: {http: 7420}
  values: {{ toJson .Values.coordinator }}
ui:
  kind: Deployment
  command: [ui, "--coordinator=http://{{ include "backstep.name" . }}-coordinator:7420"]
  ports: {http: 7420, grpc: 7421}
  values: {{ toJson .Values.ui }}
{{- else -}}
server:
  kind: StatefulSet
  command: [backstep, serve, "--data=/data"]
  ports: {http: 7420, grpc: 7421, otlp-http: 4318, otlp-grpc: 4317}
  values: {{ toJson .Values.standalone }}
{{- end }}
{{- end }}
