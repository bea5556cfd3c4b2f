apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "backstep.name" . }}
  labels: {{- include "backstep.labels" . | nindent 4 }}
data:
  config.yaml: {{ toYaml .Values.config | quote }}
  {{- with .Values.policy }}
  policy.yaml: {{ toYaml . | quote }}
  {{- end }}
{{- if not .Values.adminKey.secretName }}
{{- $name := include "backstep.adminKeySecret" . }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace $name | dig "data" .Values.adminKey.secretKey "" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "backstep.labels" . | nindent 4 }}
  # The data outlives an uninstall, and so must its key.
  annotations: {helm.sh/resource-policy: keep}
data:
  {{ quote .Values.adminKey.secretKey }}: {{ $kept | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
