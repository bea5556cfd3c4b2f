{{- $name := include "backstep.name" . }}
{{- range $component, $is := include "backstep.components" . | fromYaml }}
{{- $replicas := $is.values.replicas | default 1 | int }}
{{- $autoscaling := $is.values.autoscaling | default dict }}
---
apiVersion: apps/v1
kind: {{ $is.kind }}
metadata:
  name: {{ $name }}-{{ $component }}
  labels: {{- include "backstep.labels" $ | nindent 4 }}
spec:
  {{- if not $autoscaling.enabled }}
  replicas: {{ $replicas }}
  {{- end }}
  {{- if eq $is.kind "StatefulSet" }}
  serviceName: {{ $name }}-pods
  podManagementPolicy: Parallel
  {{- end }}
  selector:
    matchLabels:
      {{- include "backstep.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  template: {{- include "backstep.pod" (dict "root" $ "component" $component "is" $is) | nindent 4 }}
  {{- with $is.values.persistence }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .size }}}
  {{- end }}
{{- if $autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}-{{ $component }}
  labels: {{- include "backstep.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-{{ $component }}}
  minReplicas: {{ $replicas }}
  maxReplicas: {{ max $replicas $autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $autoscaling.cpuPercent }}}
{{- end }}
{{- if or (gt $replicas 1) $autoscaling.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-{{ $component }}
  labels: {{- include "backstep.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "backstep.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
{{- end }}
{{- end }}
