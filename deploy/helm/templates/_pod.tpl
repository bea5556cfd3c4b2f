{{/* The pod of one component. It takes root, component and its description as is. */}}
{{- define "backstep.pod" -}}
{{- $values := .root.Values -}}
metadata:
  labels:
    {{- include "backstep.labels" .root | nindent 4 }}
    app.kubernetes.io/component: {{ .component }}
  annotations:
    checksum/config: {{ list $values.config $values.policy | toJson | sha256sum }}
    {{- with $values.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  automountServiceAccountToken: false
  # A Service's variables would start with BACKSTEP_, as flags do.
  enableServiceLinks: false
  terminationGracePeriodSeconds: 45
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- with $values.nodeSelector }}
  nodeSelector: {{ toJson . }}
  {{- end }}
  {{- with $values.tolerations }}
  tolerations: {{ toJson . }}
  {{- end }}
  {{- with $values.affinity }}
  affinity: {{ toJson . }}
  {{- end }}
  containers:
    - name: backstep
      image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default .root.Chart.AppVersion) | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      command: [{{ first .is.command }}]
      args:
        {{- range rest .is.command }}
        - {{ quote . }}
        {{- end }}
        {{- range $name, $port := .is.ports }}
        - "--{{ $name }}-addr=:{{ $port }}"
        {{- end }}
        - --auth=on
        - --log-format=json
        - --config=/etc/backstep/config.yaml
        {{- if $values.policy }}
        - --policy=/etc/backstep/policy.yaml
        {{- end }}
      env:
        - name: BACKSTEP_ADMIN_KEY
          valueFrom:
            secretKeyRef: {name: {{ include "backstep.adminKeySecret" .root | quote }}, key: {{ quote $values.adminKey.secretKey }}}
        {{- with $values.clickhouse.secretName }}
        - name: BACKSTEP_CLICKHOUSE
          valueFrom:
            secretKeyRef: {name: {{ quote . }}, key: {{ quote $values.clickhouse.secretKey }}}
        {{- end }}
        {{- if eq .component "settler" }}
        - name: POD_INDEX
          valueFrom:
            fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
        {{- end }}
        {{- with $values.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $values.envFrom }}
      envFrom: {{ toJson . }}
      {{- end }}
      ports:
        {{- range $name, $port := .is.ports }}
        - {name: {{ $name }}, containerPort: {{ $port }}}
        {{- end }}
      startupProbe:
        httpGet: {path: /healthz, port: http}
        periodSeconds: 2
        failureThreshold: 150
      livenessProbe:
        httpGet: {path: /healthz, port: http}
        timeoutSeconds: 5
        failureThreshold: 6
      # Not /readyz: while ClickHouse is down, a pod must still answer with the 503 that exporters retry.
      readinessProbe:
        httpGet: {path: /healthz, port: http}
        timeoutSeconds: 5
      resources: {{ toJson .is.values.resources }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: config, mountPath: /etc/backstep, readOnly: true}
        - {name: tmp, mountPath: /tmp}
        {{- if .is.values.persistence }}
        - {name: data, mountPath: /data}
        {{- end }}
  volumes:
    - name: config
      configMap: {name: {{ include "backstep.name" .root }}}
    - name: tmp
      emptyDir: {}
{{- end }}
